// Package testcluster runs a whole cluster on loopback, for the cluster demo and the
// benchmark: durable MySQL nodes, a binweave, and perhaps a replica.
package testcluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Cluster is a running cluster. Its channels are called as Channel says.
type Cluster struct {
	Nodes   []*mysqltest.Server
	Replica *mysqltest.Server

	program, dir string
	port         int
	server       *mysqltest.Process
}

// Channel names the channel of a node.
func Channel(node int) string { return fmt.Sprint("rw", node+1) }

// Start starts nodes, and the program as their binweave. The caller must Close the cluster.
func Start(program string, nodes int) (_ *Cluster, err error) {
	r := &Cluster{program: program}
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if r.port, err = mysqltest.ReservePort(); err != nil {
		return nil, err
	}
	config := fmt.Sprintf("listen: %d\nusers:\n  - {name: %s, password: %s, role: replica}\n  - {name: admin, password: admin, role: admin}\nchannels:\n",
		r.port, mysqltest.ReplUser, mysqltest.ReplPassword)
	for i := range nodes {
		node, err := mysqltest.Launch(mysqltest.Config{Flags: []string{"--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1", "--innodb-flush-method=fsync"}})
		if err != nil {
			return nil, err
		}
		r.Nodes = append(r.Nodes, node)
		config += fmt.Sprintf("  - {name: %s, host: %s, port: %d, user: root, password: ''}\n", Channel(i), mysqltest.Host, node.Port)
	}
	if r.dir, err = os.MkdirTemp("", "binweave-cluster-"); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(r.dir, "binweave.yaml"), []byte(config), 0o600); err != nil {
		return nil, err
	}
	var log bytes.Buffer
	serve := r.command("serve")
	serve.Stderr = &log
	if r.server, err = mysqltest.Spawn(serve); err != nil {
		return nil, err
	}
	err = mysqltest.Poll(func() (bool, error) {
		if r.server.Exited() {
			return false, errors.New("binweave exited: " + log.String())
		}
		return r.command("status").Run() == nil, nil
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// AddReplica starts the replica, which follows the global log from its beginning.
func (r *Cluster) AddReplica() (err error) {
	if r.Replica, err = mysqltest.Launch(mysqltest.Config{}); err != nil {
		return err
	}
	return r.Replica.Follow(mysqltest.Source{Port: r.port})
}

func (r *Cluster) command(args ...string) *exec.Cmd {
	return exec.Command(r.program, append(args, "--config", filepath.Join(r.dir, "binweave.yaml"))...)
}

// Run runs a binweave command, and returns what it printed.
func (r *Cluster) Run(args ...string) (string, error) {
	out, err := r.command(args...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("binweave %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

// Verify is the arguments of the command that compares the replica with the owners.
func (r *Cluster) Verify() []string {
	return []string{"verify", "--target", "root:@" + r.Replica.Addr()}
}

// Close ends every process, and deletes all data.
func (r *Cluster) Close() {
	if r.server != nil {
		r.server.Kill()
	}
	for _, s := range append(r.Nodes, r.Replica) {
		if s != nil {
			s.Close()
		}
	}
	_ = os.RemoveAll(r.dir) // a leftover temporary folder harms nothing
}
