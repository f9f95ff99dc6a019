package fence

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/merge"
)

var (
	creates = regexp.MustCompile("TRIGGER `shop`.`(\\w+)` BEFORE (\\w+) ON `shop`.`(\\w+)`")
	drops   = regexp.MustCompile("^DROP TRIGGER IF EXISTS `shop`.`(\\w+)`")
)

// play changes the state as a node would for a statement.
func (f *State) play(statement string) {
	switch created, dropped := creates.FindStringSubmatch(statement), drops.FindStringSubmatch(statement); {
	case created != nil:
		on := place{kind(strings.HasPrefix(created[1], switchedPrefix)), created[3], created[2]}
		f.triggers[on] = append(f.triggers[on], created[1])
	case dropped != nil:
		maps.DeleteFunc(f.triggers, func(_ place, names []string) bool { return slices.Contains(names, dropped[1]) })
	case strings.HasPrefix(statement, "ALTER SCHEMA"):
		f.ReadOnly = strings.HasSuffix(statement, "1")
	case strings.HasPrefix(statement, "INSERT"):
		f.turn++
	}
}

func (f *State) refuses(table, event string) bool {
	return f.ReadOnly || len(f.triggers[place{plain, table, event}]) > 0 || !f.isOpen() && len(f.triggers[place{switched, table, event}]) > 0
}

// A node goes through random rules. Preparations and clean-ups may be cut short, as by a crash.
func TestNoStatementOpensAForbiddenTableOrClosesAnAllowedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		version := rapid.SampledFrom([]int{50720, 80400}).Draw(t, "version")
		f := &State{Exists: true, session: &conn.Session{Version: version}, db: "shop", triggers: map[place][]string{}}
		for i := range fewTables + 2 {
			f.Tables = append(f.Tables, fmt.Sprint("t", i))
		}
		drawRule := func() Rule {
			var owners []merge.Owner
			for _, table := range []string{"", "t0", "t1"} {
				if table == "" || rapid.Bool().Draw(t, "taken out") {
					owners = append(owners, own(table, rapid.SampledFrom([]string{"east", "west"}).Draw(t, "owner")))
				}
			}
			r := RuleFor("east", "shop", owners)
			r.HasViews = rapid.Bool().Draw(t, "views")
			return r
		}
		// run plays statements, during which a table is as one of two rules wants it.
		run := func(statements []string, a, b Rule) {
			for _, statement := range append(statements, "") {
				f.play(statement)
				for _, table := range f.Tables {
					for _, event := range events {
						if refuses := f.refuses(table, event); refuses != a.Forbids(table) && refuses != b.Forbids(table) {
							t.Fatalf("%s on %s is refused: %t, after %q", event, table, refuses, statement)
						}
					}
				}
			}
		}
		some := func(statements []string) []string {
			return statements[:rapid.IntRange(0, len(statements)).Draw(t, "statements run")]
		}
		now := Rule{DB: "shop"}
		if rapid.Bool().Draw(t, "the first release has fenced it") {
			now = RuleFor("east", "shop", []merge.Owner{own("", "west")})
			run(f.plainTriggers(now), Rule{}, now)
		}
		for range 6 {
			run(some(f.Preparation(now, drawRule())), now, now)
			after := drawRule()
			// A move either takes from a node or gives to it.
			takes := slices.ContainsFunc(f.Tables, func(table string) bool { return after.Forbids(table) && !now.Forbids(table) })
			gives := slices.ContainsFunc(f.Tables, func(table string) bool { return !after.Forbids(table) && now.Forbids(table) })
			if takes && gives {
				continue
			}
			prepared := rapid.Bool().Draw(t, "prepared")
			if prepared {
				run(f.Preparation(now, after), now, now)
				if left := f.Preparation(now, after); len(left) > 0 {
					t.Fatalf("the preparation does not end: %q", left)
				}
			}
			var paused []string
			for _, statements := range []func(Rule) []string{f.Missing, f.Prerequisites, f.Surplus} {
				paused = append(paused, statements(after)...)
				run(statements(after), now, after)
			}
			if prepared && len(paused) >= len(events)*fewTables {
				t.Fatalf("the pause has %d statements: %q", len(paused), paused)
			}
			run(some(f.Leftovers(after)), after, after)
			now = after
		}
	})
}
