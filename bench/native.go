package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// The settings of a replica that can change while its appliers are stopped.
const (
	durable = "sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL replica_preserve_commit_order = ON"
	relaxed = "sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL replica_preserve_commit_order = ON"
	fastest = "sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL replica_preserve_commit_order = OFF"
)

// replica is a MySQL server that logs what it applies, which is how stock MySQL makes one log of several.
type replica struct {
	*mysqltest.Server
	backlog *backlog
}

// startReplica starts an empty server.
func startReplica(from *backlog) (replica, error) {
	server, err := mysqltest.Launch(mysqltest.Config{Flags: []string{
		"--sync-relay-log=0", "--sync-source-info=0", "--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G", "--innodb-flush-method=fsync",
	}})
	return replica{server, from}, err
}

// prepare makes the tables anew, and applies settings.
func (r replica) prepare(engine, settings string) error {
	for i := range r.backlog.nodes {
		if err := r.backlog.createTable(r.Server, i, engine); err != nil {
			return err
		}
	}
	return r.Exec("SET GLOBAL " + settings)
}

// receive starts a replica whose receivers fetch a whole backlog from some ports, and returns their seconds.
func receive(from *backlog, ports ...int) (_ replica, seconds float64, err error) {
	r, err := startReplica(from)
	if err != nil {
		return r, 0, err
	}
	for i, port := range ports {
		err = errors.Join(err, r.Exec(fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %d, SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', "+
			"GET_SOURCE_PUBLIC_KEY = 1, SOURCE_AUTO_POSITION = 1, REQUIRE_ROW_FORMAT = 1, GTID_ONLY = 1 FOR CHANNEL '%s'",
			mysqltest.Host, port, mysqltest.ReplUser, mysqltest.ReplPassword, nodeName(i))))
	}
	began := time.Now()
	if err = errors.Join(err, r.Exec("START REPLICA IO_THREAD")); err == nil {
		err = mysqltest.Poll(func() (bool, error) {
			sets := ""
			for i := range ports {
				status, err := r.ReplicaStatus(nodeName(i))
				if err != nil {
					return false, err
				}
				sets += status["Retrieved_Gtid_Set"] + ","
			}
			n, err := countGTIDs(strings.Trim(sets, ","))
			return n == from.transactions, err
		})
	}
	seconds = time.Since(began).Seconds()
	if err != nil {
		r.Close()
	}
	return r, seconds, err
}

// apply runs the appliers on what was received, and returns their thousands of
// transactions a second. Neither receiving nor their start counts against them.
func (r replica) apply(engine, settings string, workers int, limit time.Duration) (float64, error) {
	if err := r.prepare(engine, settings+", GLOBAL replica_parallel_workers = "+strconv.Itoa(workers)); err != nil {
		return 0, err
	}
	if err := r.Exec("START REPLICA SQL_THREAD"); err != nil {
		return 0, err
	}
	conn, err := r.Connect()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	first, err := countExecuted(conn)
	began, applied := time.Now(), first
	for err == nil && applied < r.backlog.transactions && time.Since(began) < limit {
		time.Sleep(50 * time.Millisecond)
		applied, err = countExecuted(conn)
	}
	rate := float64(applied-first) / 1e3 / time.Since(began).Seconds()
	if err == nil && applied == first {
		err = errors.New("the replica applied nothing; a larger backlog leaves it more")
	}
	if err = errors.Join(err, r.ReplicationError(), r.Exec("STOP REPLICA SQL_THREAD")); err != nil {
		return rate, err
	}
	applied, errApplied := countExecuted(conn)
	logged, err := takeCensus(filepath.Join(r.DataDir, "binlog.[0-9]*"))
	if err = errors.Join(errApplied, err); err == nil && logged.transactions != applied {
		err = fmt.Errorf("the replica has applied %d transactions, and its log has %d", applied, logged.transactions)
	}
	return rate, err
}
