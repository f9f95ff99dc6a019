package servicetest

import (
	"fmt"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Etcd starts etcd with any further flags, and installs it on first use.
func Etcd(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := newServer(t)
	clients, peers := "http://"+address(s.Port), "http://"+address(s.port())
	s.question, s.answer = "GET /health HTTP/1.0\r\n\r\n", "200 OK"
	s.command = []string{
		mysqltest.RequireProgram(t, "etcd", "etcd"), "--data-dir", "data", "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default=" + peers,
	}
	s.command = append(s.command, flags...)
	s.Start()
	return s
}

// ZooKeeper starts ZooKeeper, by way of Java.
func ZooKeeper(t testing.TB) *Server {
	t.Helper()
	s := newServer(t)
	settings := fmt.Sprintf("dataDir=./data\nclientPortAddress=%s\nclientPort=%d\ntickTime=500\nadmin.enableServer=false\n", mysqltest.Host, s.Port)
	s.write("zoo.cfg", settings)
	s.question, s.answer = "srvr", "Mode: standalone"
	// It expects its distribution to provide the last two.
	s.command = Java(t, "org.apache.zookeeper:zookeeper:3.9.3", "io.dropwizard.metrics:metrics-core:4.1.12.1", "org.xerial.snappy:snappy-java:1.1.10.5")
	s.command = append(s.command, "org.apache.zookeeper.server.ZooKeeperServerMain", "./zoo.cfg")
	s.Start()
	return s
}
