package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/binweave/binweave/internal/mysqltest"
)

// fastestReplica gives up all durability and commit order, neither of which binweave does.
var fastestReplica = []string{
	"--log-replica-updates=ON",
	"--replica-preserve-commit-order=OFF",
	"--sync-binlog=0",
	"--sync-relay-log=0",
	"--sync-source-info=0",
	"--innodb-flush-log-at-trx-commit=0",
	"--innodb-buffer-pool-size=1G",
	"--performance-schema=OFF",
}

// drainNatively times a multi-source replica that logs what it applies, which is
// how stock MySQL makes one log of several. The server's start is not timed.
//
// A run that reaches the cap has spent its first seconds receiving transactions
// that it never applied. So that this does not count against it, it is credited
// with the rate of its best third.
func drainNatively(b *backlog, workers int, limit time.Duration) (sample, error) {
	replica, err := mysqltest.Launch(mysqltest.Config{Flags: append(fastestReplica, "--replica-parallel-workers="+strconv.Itoa(workers))})
	if err != nil {
		return sample{}, err
	}
	defer replica.Close()
	conn, err := replica.Connect()
	if err != nil {
		return sample{}, err
	}
	defer conn.Close()

	start := time.Now()
	for i, node := range b.nodes {
		if err := replica.Follow(mysqltest.Source{Channel: nodeName(i), Port: node.Port, Options: "REQUIRE_ROW_FORMAT=1, GTID_ONLY=1"}); err != nil {
			return sample{}, err
		}
	}
	var s sample
	var applied, appliedAtLap int64
	for lap, laps := start, 0; laps < 3; time.Sleep(50 * time.Millisecond) {
		if applied, err = countExecuted(conn); err != nil {
			return sample{}, err
		}
		if applied == b.transactions {
			s.rate = float64(applied) / time.Since(start).Seconds()
			break
		}
		if elapsed := time.Since(lap); elapsed >= limit/3 {
			s.rate = max(s.rate, float64(applied-appliedAtLap)/elapsed.Seconds())
			lap, laps, appliedAtLap = time.Now(), laps+1, applied
		}
	}
	s.peakRSS, err = peakRSS(replica.Pid())
	return s, errors.Join(err, replica.ReplicationError())
}
