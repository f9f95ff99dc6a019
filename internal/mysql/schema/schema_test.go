package schema_test

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/internal/testkit/randomsql"
)

func TestOnServers(t *testing.T) {
	for _, version := range mysqltest.Versions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, mysqltest.Config{Version: version})
			run := func(name string, test func(*site)) {
				t.Run(name, func(t *testing.T) {
					if err := server.Reset(); err != nil {
						t.Fatal(err)
					}
					test(newSite(t, server))
				})
			}
			for _, script := range hardScripts(t) {
				run(strings.TrimPrefix(script[0], "# "), func(s *site) { followScript(s, script[1:]) })
			}
			run("random", followRandom)
		})
	}
}

// hardScripts returns the paragraphs of hard.sql as lines, of which the first is a title.
func hardScripts(t testing.TB) (scripts [][]string) {
	text, err := os.ReadFile("testdata/hard.sql")
	if err != nil {
		t.Fatal(err)
	}
	for _, paragraph := range strings.Split(strings.TrimSpace(string(text)), "\n\n")[1:] {
		scripts = append(scripts, strings.Split(paragraph, "\n"))
	}
	return scripts
}

var onlyOn = regexp.MustCompile(`^\[(\d+)\] `)

func followScript(s *site, lines []string) {
	s.exec("CREATE DATABASE d CHARSET latin1", "CREATE DATABASE e", "USE d")
	played := 0
	for _, line := range lines {
		if m := onlyOn.FindStringSubmatch(line); m != nil {
			line = line[len(m[0]):]
			if !strings.Contains(m[1], s.server.Version[:1]) {
				continue
			}
		}
		before := len(s.logged)
		s.exec(strings.ReplaceAll(line, "␤", "\n"))
		if len(s.logged) == before {
			continue
		}
		s.check(s.history, "d")
		if strings.Contains(line, "e.") {
			s.check(s.history, "e")
		}
	}
	s.checkPast()
	s.checkRenamed(&played, "d", "e")
}

// BINWEAVE_SEED varies it, and BINWEAVE_STEPS lengthens it.
func followRandom(s *site) {
	const db = "odd `db"
	seed, _ := strconv.ParseUint(os.Getenv("BINWEAVE_SEED"), 10, 64)
	steps, err := strconv.Atoi(os.Getenv("BINWEAVE_STEPS"))
	if err != nil {
		steps = 40
	}
	g, played := randomsql.New(seed+uint64(s.server.Version[0]+s.server.Version[2]), db, s.server.Version), 0
	for len(s.logged) < steps {
		for _, sql := range g.Next() {
			if verb := sqltext.Verb([]byte(sql)); verb == "BEGIN" || verb == "INSERT" {
				if verb == "BEGIN" {
					break
				}
				continue
			}
			before := s.history.Version()
			if _, err := s.conn.Execute(sql); err != nil {
				s.Logf("%v: %s", err, sql)
			}
			s.exec()
			if s.history.Version() > before || strings.HasPrefix(sql, "ALTER") {
				s.check(s.history, db)
			}
		}
		if len(s.logged) >= played+10 {
			s.checkRenamed(&played, db)
		}
	}
	s.checkPast()
}
