package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

func TestMorayKeepsHidingCopiesOfARenamedColumn(t *testing.T) {
	t.Parallel()
	for version, flags := range map[string][]string{mysqltest.V57: {"--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"}, mysqltest.V84: nil} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			source, target := startServer(t, version, flags...), startServer(t, version)
			const row = " VALUES (2, '" + cardNumber + "');"
			playScript(t, source, `CREATE DATABASE d; CREATE DATABASE e; USE d; CREATE TABLE users (id INT PRIMARY KEY, card VARCHAR(30));
				INSERT INTO users VALUES (1, '`+cardNumber+`'); ALTER TABLE users CHANGE card pan VARCHAR(30);
				CREATE TABLE bak AS SELECT * FROM users; CREATE TABLE e.part AS SELECT pan, 1 AS n FROM users;
				CREATE TABLE archive (id INT, pan TEXT, at DATE); INSERT INTO archive SELECT *, NULL FROM users;
				CREATE TABLE kitchen (pan TEXT); INSERT INTO kitchen VALUES ('iron');
				ALTER TABLE users DROP pan; ALTER TABLE users ADD pan VARCHAR(30); INSERT INTO users`+row+`
				CREATE TABLE e.t (id INT, card TEXT); ALTER TABLE e.t CHANGE card number TEXT;
				CREATE DATABASE f; RENAME TABLE e.t TO f.t; DROP DATABASE f; CREATE DATABASE f; CREATE TABLE f.t (id INT, number TEXT); INSERT INTO f.t`+row)
			runMoray(t, flowOf("f", source, target).with("filters", []object{{"skip_columns": "card"}}))
			must(t, mysqltest.Poll(func() (bool, error) {
				rows, err := target.Query("SELECT id FROM f.t")
				return err == nil && len(rows) > 0, nil
			}))
			for table, want := range map[string]string{"d.bak": "1/0", "e.part": "1/0", "d.archive": "1/0", "d.users": "2/0", "d.kitchen": "1/1"} {
				wantValue(t, target, "SELECT CONCAT(COUNT(*), '/', COUNT(pan)) FROM "+table, want)
			}
			wantValue(t, target, "SELECT COUNT(number) FROM f.t", "0")
		})
	}
}
