package merge

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// TestClusterTranscripts plays the files in testdata/cluster, where the databases tmp_* are unmanaged.
// The lines under "merge" are judged in turn, each as CHANNEL followed by one of
//
//	SQL | lock SEQ UNIT [AFTER] | unlock SEQ UNIT | statement SQL
//
// and perhaps by "-- raced", if its node had applied nothing that the merger asks about.
// With "merge old" the nodes run MySQL 5.7. A violation is skipped.
// The other commands are "join CHANNEL...", "owners" and "reviews".
func TestClusterTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/cluster", func(t *testing.T, path string) {
		d := clusterDriver{cluster: newCluster(newOwners(), func(db string) bool { return strings.HasPrefix(db, "tmp_") })}
		datadriven.RunTest(t, path, func(t *testing.T, data *datadriven.TestData) string {
			var lines []string
			switch data.Cmd {
			case "join":
				for _, arg := range data.CmdArgs {
					d.members.put(arg.Key, member{})
				}
			case "merge":
				d.isOld = data.HasArg("old")
				for line := range strings.Lines(data.Input) {
					lines = append(lines, d.merge(t, strings.TrimSpace(line)))
				}
			case "owners":
				for _, tables := range d.owners.chains {
					for _, o := range tables {
						if !o.Joined {
							lines = append(lines, o.describe())
						}
					}
				}
				for db := range d.unmanaged.all {
					lines = append(lines, db+" is unmanaged")
				}
				slices.Sort(lines)
			case "reviews":
				for _, key := range slices.Sorted(maps.Keys(d.reviews.all)) {
					lines = append(lines, fmt.Sprintf("%s ended=%v", strings.ReplaceAll(key, "\x00", " "), d.reviews.all[key].Ended))
					d.reviews.remove(key)
				}
			default:
				t.Fatalf("unknown command %s", data.Cmd)
			}
			return strings.Join(lines, "\n")
		})
	})
}

type clusterDriver struct {
	*cluster
	isOld  bool
	number int64
}

func (d *clusterDriver) merge(t *testing.T, line string) string {
	line, raced := strings.CutSuffix(line, " -- raced")
	channel, text, _ := strings.Cut(line, " ")
	d.number++
	x := &candidate{channel: channel, Record: recordOf(t, text)}
	x.Opening.GTID.Number = d.number
	if x.Flags&record.DDL != 0 && len(d.members.all) > 0 {
		x.ddl = parseDDL(x.Body, false)
	}
	d.readAccounts(x)
	out := fmt.Sprint(d.number, " ", channel, ":")
	v := d.judge(x)
	for ; v.ask.Number != 0; v = d.judge(x) {
		out += fmt.Sprintf(" asks about %d,", v.ask.Number)
		if raced {
			x.unapplied = append(x.unapplied, v.ask)
		} else {
			d.applied(channel, v.ask)
		}
	}
	if v.cause != "" || len(v.claims) > 0 {
		d.judgeEmptying(x, &v, false)
	}
	switch {
	case v.cause != "":
		out += " halts: it " + v.cause
		d.quarantined(x)
	case v.reissue != nil:
		out += d.reissue(x, v.reissue)
	case v.empty:
		out += " emptied"
	case v.conditional:
		q, _ := binlog.ParseQuery(withCondition(x.Body))
		out += " merged as " + string(q.SQL)
	case v.clash != "":
		out += " merged, but " + v.clash
	default:
		out += " merged"
	}
	if v.cause == "" {
		if after := d.orderShared(channel, d.number); after != 0 {
			out += fmt.Sprint(" after ", after)
		}
		for _, e := range x.Detail.Events {
			d.owners.apply(channel, e, false)
		}
		d.merged(x, &v, d.number)
	}
	d.requestReviews(d.owners.changes, d.number)
	d.owners.changes = nil
	d.forgetApplied()
	return strings.ReplaceAll(out, binlog.UUID{}.String()+":", "")
}

// recordOf describes a transaction as a channel does.
func recordOf(t *testing.T, text string) *record.Record {
	r := &record.Record{Detail: &record.Detail{}}
	if strings.HasPrefix(text, "lock ") || strings.HasPrefix(text, "unlock ") {
		var e seqevent.Event
		if _, err := fmt.Sscan(text+" 0", &e.Action, &e.Seq, &e.DB, &e.After); err != nil {
			t.Fatal(err)
		}
		e.DB, e.Table, _ = strings.Cut(e.DB, ".")
		r.Detail.Events = []seqevent.Event{e}
		return r
	}
	text, isStatement := strings.CutPrefix(text, "statement ")
	s := sqltext.Read([]byte(text), "", 0)
	for flag, set := range map[record.Flags]bool{record.Statement: isStatement, record.DDL: s.Kind != sqltext.Rows, record.DropsDatabase: s.DropsDatabase} {
		if set {
			r.Flags |= flag
		}
	}
	for _, o := range s.Objects {
		if s.Kind != sqltext.Harmless {
			r.Writes = r.Writes.Add([]byte(o.DB), []byte(o.Table))
		}
	}
	r.Body = binlog.AppendQuery(nil, binlog.Header{}, text)
	return r
}

func TestAViewsTablesAreFound(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT x.id, y FROM a.t x, u AS y WHERE z IN (1, w)":                             "[a.t d.u]",
		"SELECT 1 FROM (a.t JOIN `b`.`u` ON (i, j) = (k, l), c.v) LEFT JOIN w USING (id)": "[a.t b.u c.v d.w]",
		"SELECT (SELECT a.F(i), j FROM b.u), k FROM (SELECT l, m FROM a.t) AS x, c.v":     "[a.f() b.u a.t c.v]",
		"TABLE a.t UNION SELECT 'FROM b.u', i FROM { OJ c.v LEFT JOIN c.w ON TRUE }":      "[a.t c.v c.w]",
	} {
		found := selectedFrom(sqltext.NewTokens([]byte(query), 0), "d")
		found = slices.DeleteFunc(found, func(u seqevent.Unit) bool { return u.DB == "d" && strings.HasSuffix(u.Table, "()") })
		if got := fmt.Sprint(found); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

func TestJudgingRowsAllocatesNothing(t *testing.T) {
	c := newCluster(newOwners(), func(db string) bool { return db == "percona" })
	c.members.put("east", member{})
	c.claim("east", "shop")
	r := txn{writes: []seqevent.Unit{{DB: "shop", Table: "orders"}, {DB: "percona", Table: "heartbeat"}}}.record()
	allocations := testing.AllocsPerRun(100, func() {
		x := candidate{channel: "east", Record: r}
		v := c.judge(&x)
		c.merged(&x, &v, c.orderShared("east", 1))
	})
	if allocations != 0 {
		t.Errorf("a transaction takes %v allocations", allocations)
	}
}
