// Record makes the binlogs that the demo embeds, by playing a short story on two
// real MySQL nodes. `make record` runs it:
//
//	go run ./server/demo/record OUT_DIR
//
// It writes OUT_DIR/east/binlog.000001 and OUT_DIR/west/binlog.000001.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const east, west = "east", "west"

// The server ids stay clear of 1, which a replica tried on the demo is likely to have.
var identities = map[string]mysqltest.Config{
	east: {ServerID: 101, UUID: "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"},
	west: {ServerID: 102, UUID: "bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"},
}

const event = "INSERT INTO binweave.sequence_events (seq, action, db, tbl, after_seq) VALUES "

// story ends with order 2 shipped, order 1 gone, 9 teapots in stock and two visits.
var story = []struct{ node, sql string }{
	{east, "CREATE DATABASE IF NOT EXISTS binweave"},
	{east, mysqltest.SequenceTable},

	// East owns the shop and takes two orders. Nobody ever locks stats.
	{east, event + "(1, 'lock', 'shop', '', 0)"},
	{east, "CREATE DATABASE shop"},
	{east, "CREATE TABLE shop.orders (id INT PRIMARY KEY, item VARCHAR(20), state VARCHAR(10))"},
	{east, "CREATE TABLE shop.stock (item VARCHAR(20) PRIMARY KEY, count INT)"},
	{west, "CREATE DATABASE stats"},
	{west, "CREATE TABLE stats.visits (id INT PRIMARY KEY, page VARCHAR(20))"},
	{east, "INSERT INTO shop.stock VALUES ('teapot', 10)"},
	{east, "INSERT INTO shop.orders VALUES (1, 'kettle', 'new')"},
	{east, "INSERT INTO shop.orders VALUES (2, 'teapot', 'new')"},
	{west, "INSERT INTO stats.visits VALUES (1, '/teapot')"},

	// The shop moves west, which deletes a row that east inserted.
	{east, event + "(2, 'unlock', 'shop', '', 0)"},
	{west, event + "(3, 'lock', 'shop', '', 2)"},
	{west, "DELETE FROM shop.orders WHERE id = 1"},

	// One table moves back east, and west keeps the rest.
	{west, event + "(4, 'unlock', 'shop', 'stock', 0)"},
	{east, event + "(5, 'lock', 'shop', 'stock', 4)"},
	{east, "UPDATE shop.stock SET count = count - 1 WHERE item = 'teapot'"},
	{west, "UPDATE shop.orders SET state = 'shipped' WHERE id = 2"},
	{west, "INSERT INTO stats.visits VALUES (2, '/thanks')"},
}

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: record OUT_DIR")
		os.Exit(2)
	}
	if err := record(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "record:", err)
		os.Exit(1)
	}
}

func record(out string) error {
	nodes := map[string]*mysqltest.Server{}
	for name, cfg := range identities {
		// Each file then holds only what was written on its own node.
		cfg.Version, cfg.Flags = mysqltest.V84, []string{"--log-replica-updates=OFF"}
		node, err := mysqltest.Launch(cfg)
		if err != nil {
			return err
		}
		defer node.Close()
		nodes[name] = node
	}
	if err := play(nodes); err != nil {
		return err
	}
	for name, node := range nodes {
		if err := save(node, filepath.Join(out, name)); err != nil {
			return err
		}
	}
	return nil
}

// play runs each step once the node has applied all earlier ones. The nodes
// replicate from each other, where a cluster's would follow the global log.
func play(nodes map[string]*mysqltest.Server) error {
	peers := map[string]*mysqltest.Server{east: nodes[west], west: nodes[east]}
	for name, node := range nodes {
		if err := node.Follow(mysqltest.Source{Port: peers[name].Port}); err != nil {
			return err
		}
	}
	for _, step := range story {
		if err := nodes[step.node].Exec(step.sql); err != nil {
			return err
		}
		executed, err := nodes[step.node].Executed()
		if err != nil {
			return err
		}
		if err := peers[step.node].WaitFor(executed); err != nil {
			return err
		}
	}
	return nil
}

// save stops the node, which closes its binlog, and copies that into dir.
func save(node *mysqltest.Server, dir string) error {
	const name = "binlog.000001"
	if err := node.Stop(); err != nil {
		return err
	}
	data, err := os.ReadFile(filepath.Join(node.DataDir, name))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), data, 0o644)
}
