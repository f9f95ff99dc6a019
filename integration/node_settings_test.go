package integration

import (
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// unusualDefaults gives a node's new sessions settings under which plain statements go wrong.
const unusualDefaults = `SET GLOBAL autocommit = 0, GLOBAL sql_select_limit = 1, GLOBAL max_join_size = 1, GLOBAL completion_type = 'RELEASE',
	GLOBAL sql_safe_updates = 1, GLOBAL time_zone = '+08:00', GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', GLOBAL transaction_read_only = 1,
	GLOBAL transaction_isolation = 'READ-UNCOMMITTED', GLOBAL default_storage_engine = MyISAM, GLOBAL wait_timeout = 1,
	GLOBAL init_connect = 'SET NAMES latin1, character_set_results = utf16; START TRANSACTION'`

func TestSessionsIgnoreANodesDefaults(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			a, b := startServer(t, version), startServer(t, version)
			writer := session(t, a)
			for _, node := range []*server{a, b} {
				// Without SUPER an account is subject to init_connect.
				node.MustExec(t, "SET sql_log_bin = 0", "GRANT SELECT ON *.* TO "+mysqltest.ReplUser)
			}
			createShop(t, a)
			insert(t, a, "shop", 1, 3)
			onA, onB := session(t, a), session(t, b)
			must(t, execute(onA, unusualDefaults))
			must(t, execute(onB, unusualDefaults))

			w := serve(t, byGTID("rw1", a.Port))
			w.waitFor(a.UUID + ":1-6")
			reader := w.logIn(readerUser, readerPassword)
			wantRows := func(query string, want int) {
				t.Helper()
				result, err := reader.Execute(query)
				must(t, err)
				if result.RowNumber() != want {
					t.Fatalf("%s gives %d rows, want %d", query, result.RowNumber(), want)
				}
			}
			wantRows("SHOW TABLES FROM shop", 2)
			must(t, execute(writer, "BEGIN", "INSERT INTO shop.t VALUES (4, 'not committed')"))
			wantRows("SELECT * FROM shop.t x, shop.t y", 9)
			must(t, execute(writer, "COMMIT"))
			wantRows("SELECT * FROM shop.t", 4)
			w.stop()

			// MySQL's own applier stops with an error under this one.
			must(t, execute(onA, "SET GLOBAL transaction_read_only = 0"))
			must(t, execute(onB, "SET GLOBAL transaction_read_only = 0"))
			m := manage(t, a, b)
			m.command("handoff", "shop", "--to", "rw1")
			m.command("handoff", "shop.t", "--to", "rw2")
			must(t, execute(onB, "INSERT INTO shop.t VALUES (5, '')"))
			result, err := onB.Execute("SELECT engine FROM information_schema.tables WHERE table_schema = 'binweave'")
			must(t, err)
			if engine, _ := result.GetString(0, 0); engine != "InnoDB" {
				t.Errorf("the sequence table is of %s", engine)
			}
			wantOwners(m.weave, "shop rw1", "shop.t rw2")
		})
	}
}

func TestANodeWithABinlogFilterIsRefused(t *testing.T) {
	t.Parallel()
	node := startServer(t, "", "--binlog-do-db=shop", "--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1")
	createTable(t, node, "shop")
	w := serve(t, byGTID("east", node.Port))
	_, topics := w.findings("--fan-in")
	wantTopics(t, topics, "east channel", "east filters")
	wantWords(t, w.waitForState("east", "halted").Error, "binlog-do-db", "allow_binlog_filters")
	w.wantUnmerged(lastGTID(t, node))

	w.stop()
	w.config["allow_binlog_filters"] = true
	w.start()
	w.wantExactly(executed(t, node))
	_, topics = w.findings("--fan-in")
	wantTopics(t, topics)
}

func TestAnApplierThatDropsChangesIsRefused(t *testing.T) {
	t.Parallel()
	for flag, words := range map[string]string{
		"--replica-skip-errors=1062":           "replica_skip_errors",
		"--replica-exec-mode=IDEMPOTENT":       "IDEMPOTENT",
		"--replicate-wild-ignore-table=shop.u": "filters",
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			a, b := borrowServer(t), startServer(t, "", flag, "--performance-schema=ON")
			w := serve(t, asRoot("rw1", a.Port), asRoot("rw2", b.Port))
			createShop(t, a)
			if _, topics := w.findings(); !slices.Contains(topics, "rw2 filters") {
				t.Errorf("the findings are about %q", topics)
			}
			wantWords(t, w.refused("setup"), "rw2", words)
			createSequenceTable(t, b)
			w.feed(b)
			wantWords(t, w.refused("handoff", "shop", "--to", "rw2"), words)
			w.stop()

			// As a standby it would log what is left of each transaction.
			must(t, b.Reset())
			b.MustExec(t, "SET GLOBAL read_only = ON")
			must(t, b.Follow(mysqltest.Source{Port: a.Port}))
			serve(t, withStandbys(byGTID("east", a.Port), b)).awaitChannelAlarm("standbys", words)
		})
	}
}
