package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysqltest"
)

// drainWithBinweave times `binweave serve`, with default settings and an empty
// data directory, from its start until it offers the whole backlog to readers.
func drainWithBinweave(program string, b *backlog) (sample, error) {
	dir, err := os.MkdirTemp("", "binweave-bench-")
	if err != nil {
		return sample{}, err
	}
	defer os.RemoveAll(dir)
	port, err := mysqltest.ReservePort()
	if err != nil {
		return sample{}, err
	}
	addr, config := fmt.Sprintf("%s:%d", mysqltest.Host, port), filepath.Join(dir, "binweave.yaml")
	if err := writeConfig(config, addr, b); err != nil {
		return sample{}, err
	}
	var log bytes.Buffer
	cmd := exec.Command(program, "serve", "--config", config)
	cmd.Stderr = &log

	start := time.Now()
	process, err := mysqltest.Spawn(cmd)
	if err != nil {
		return sample{}, err
	}
	defer process.Kill()
	if err := waitUntilMerged(process, addr, b); err != nil {
		process.Kill()
		return sample{}, fmt.Errorf("%w; its log:\n%s", err, &log)
	}
	s := sample{rate: float64(b.transactions) / time.Since(start).Seconds()}

	if s.peakRSS, err = peakRSS(process.Pid()); err != nil {
		return sample{}, err
	}
	if err := process.Stop(syscall.SIGTERM); err != nil {
		return sample{}, fmt.Errorf("stopping: %w; its log:\n%s", err, &log)
	}
	output, err := takeCensus(filepath.Join(dir, "data", "binlog", "global-bin.[0-9]*"))
	if err != nil {
		return sample{}, err
	}
	return s, output.sameAs(b.census)
}

func writeConfig(path, addr string, b *backlog) error {
	type object map[string]any
	var channels []object
	for i, node := range b.nodes {
		channels = append(channels, object{
			"name": nodeName(i), "host": mysqltest.Host, "port": node.Port, "user": mysqltest.ReplUser, "password": mysqltest.ReplPassword,
		})
	}
	text, err := json.Marshal(object{
		"data_dir": "data", "listen": addr, "server_id": 9000, "channels": channels,
		"users": []object{{"name": mysqltest.ReplUser, "password": mysqltest.ReplPassword, "role": "replica"}},
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

func waitUntilMerged(process *mysqltest.Process, addr string, b *backlog) error {
	var conn *client.Conn
	err := mysqltest.Poll(func() (bool, error) {
		if process.Exited() {
			return false, errors.New("it exited")
		}
		conn, _ = client.Connect(addr, mysqltest.ReplUser, mysqltest.ReplPassword, "") // refused until it listens
		return conn != nil, nil
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	var merged int64
	for progressed := time.Now(); merged < b.transactions; time.Sleep(10 * time.Millisecond) {
		n, err := countExecuted(conn)
		if err != nil {
			return err
		}
		if n > merged {
			merged, progressed = n, time.Now()
		} else if time.Since(progressed) > mysqltest.Patience {
			return fmt.Errorf("stuck after %d transactions", merged)
		}
	}
	return nil
}

// countExecuted asks binweave or MySQL how many transactions it has.
func countExecuted(conn *client.Conn) (int64, error) {
	result, err := conn.Execute("SELECT @@GLOBAL.gtid_executed")
	if err != nil {
		return 0, err
	}
	text, err := result.GetString(0, 0)
	if err != nil {
		return 0, err
	}
	set := mysql.NewMysqlGTIDSet()
	err = set.Update(text)
	return count(set), err
}
