package fence

import (
	"regexp"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/seqevent"
)

// gist picks from a statement the value of READ ONLY, the table that gets a trigger, or the trigger that is dropped.
var gist = regexp.MustCompile("READ ONLY = .|INSERT ON `shop`.`.`|`shop`.`INSERT .`")

func own(table, channel string) merge.Owner {
	return merge.Owner{Unit: seqevent.Unit{DB: "shop", Table: table}, Channel: channel}
}

func TestStatementsThatMakeFencesFitARule(t *testing.T) {
	const (
		raise, lift    = "READ ONLY = 1", "READ ONLY = 0"
		fenceA, fenceB = "INSERT ON `shop`.`a`", "INSERT ON `shop`.`b`"
		dropA          = "`shop`.`INSERT a`"
	)
	nothing, all, onlyA := []merge.Owner{own("", "west")}, []merge.Owner{own("", "east")}, []merge.Owner{own("", "west"), own("a", "east")}
	for name, c := range map[string]struct {
		version  int
		readOnly bool
		fenced   string
		owners   []merge.Owner
		// want has Missing, Prerequisites, Surplus and Leftovers.
		want [4]string
	}{
		"no owner":              {80400, false, "", nil, [4]string{}},
		"another's database":    {80400, false, "", nothing, [4]string{raise}},
		"the same on 5.7":       {50720, false, "", nothing, [4]string{fenceA + fenceB}},
		"one table of its own":  {80400, false, "a", onlyA, [4]string{fenceB, "", dropA}},
		"taking one table":      {80400, true, "", onlyA, [4]string{"", fenceB, lift}},
		"taking the database":   {80400, true, "a", all, [4]string{"", "", lift + dropA}},
		"triggers are needless": {80400, true, "a", nothing, [4]string{"", "", "", dropA}},
	} {
		f := &State{Exists: true, ReadOnly: c.readOnly, Tables: []string{"a", "b"}, session: &conn.Session{Version: c.version}, db: "shop", triggers: map[place][]string{}}
		for _, event := range events {
			f.triggers[place{plain, c.fenced, event}] = []string{event + " " + c.fenced}
		}
		r := RuleFor("east", "shop", c.owners)
		var got [4]string
		for i, statements := range [][]string{f.Missing(r), f.Prerequisites(r), f.Surplus(r), f.Leftovers(r)} {
			got[i] = strings.Join(gist.FindAllString(strings.Join(statements, "\n"), -1), "")
		}
		if got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}
