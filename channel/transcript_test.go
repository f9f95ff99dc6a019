package channel

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
)

// In a transcript, a capital from A to F stands for a server's UUID, 2:400 for
// the position binlog.000002:400, and A:5@2:400 for a transaction that starts there.
//
// Both kinds of transcript take these commands, which replace what an earlier one has set:
//
//	cursor host=A at=2:500 taken=A:1-5 last=A:5@2:400 [given=SET] [homes=A,B] [promoted]
//	       [prepared=TXN] [lost=TXN] [left=TXN] [no-times]
//	peers [west=F] [merged=SET] [unidentified=CHANNEL]

// words holds the KEY=VALUE and FLAG words of a line.
type words map[string]string

func parseWords(line string) words {
	w := words{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		w[key] = value
	}
	return w
}

func (w words) has(flag string) bool {
	_, ok := w[flag]
	return ok
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	shortUUID = regexp.MustCompile(`[A-F]`)
	longUUID  = regexp.MustCompile(`[a-f]{8}(-[a-f]{4}){3}-[a-f]{12}`)
	shortener = strings.NewReplacer("binlog.00000", "", ":3306", "", strconv.Itoa(binlog.MaxGTIDNumber), "max")
)

func uuidOf(letter string) binlog.UUID { return must(binlog.ParseUUID(strings.Repeat(letter, 32))) }

func parseSet(text string) *binlog.GTIDSet {
	return must(binlog.ParseGTIDSet(shortUUID.ReplaceAllStringFunc(text, func(letter string) string { return uuidOf(letter).String() })))
}

func parsePosition(text string) binlog.Position {
	return must(binlog.ParsePosition("binlog.00000" + text))
}

// parseTxn takes an empty GTID for an anonymous transaction.
func parseTxn(text string, host binlog.UUID) (txn record.TxnFingerprint) {
	gtid, start, found := strings.Cut(text, "@")
	if !found {
		return txn
	}
	if gtid != "" {
		txn.GTID = must(binlog.ParseGTID(parseSet(gtid).String()))
	}
	txn.Start, txn.Host, txn.Hash = parsePosition(start), host, 1
	return txn
}

func shorten(lines ...string) string {
	return shortener.Replace(longUUID.ReplaceAllStringFunc(strings.Join(lines, "\n"), func(u string) string { return strings.ToUpper(u[:1]) }))
}

// brief leaves out an error's remedy.
func brief(err error) string {
	cause, _, _ := strings.Cut(err.Error(), "; ")
	if isFault(err) {
		return "fault: " + cause
	}
	return cause
}

// world is what the commands cursor and peers have set.
type world struct {
	cursor *record.Cursor
	peers  peers
}

// play runs a file, and passes the other commands to step.
func (x *world) play(t *testing.T, path string, step func(data *datadriven.TestData, w words) string) {
	x.peers.merged = &binlog.GTIDSet{}
	datadriven.RunTest(t, path, func(_ *testing.T, data *datadriven.TestData) string {
		w := words{}
		for _, arg := range data.CmdArgs {
			w[arg.Key] = strings.Join(arg.Vals, ",")
		}
		switch data.Cmd {
		case "cursor":
			x.cursor = parseCursor(w)
		case "peers":
			x.peers = peers{homes: map[binlog.UUID]string{}, merged: parseSet(w["merged"]), unidentified: w["unidentified"]}
			if w.has("west") {
				x.peers.homes[uuidOf(w["west"])] = "west"
			}
		default:
			return step(data, w)
		}
		return ""
	})
}

func parseCursor(w words) *record.Cursor {
	host := uuidOf(w["host"])
	c := &record.Cursor{
		Origin: &record.Origin{Given: parseSet(w["given"])}, Position: parsePosition(w["at"]), Taken: parseSet(w["taken"]),
		Node:  record.Node{UUID: host, Address: strings.ToLower(w["host"]) + ":3306", Promoted: w.has("promoted")},
		Homes: []binlog.UUID{host}, LastTaken: parseTxn(w["last"], host), Prepared: map[string]record.Prepared{},
	}
	if !w.has("no-times") {
		c.LastTaken.Original = 1
	}
	c.LastRead = c.LastTaken
	if w.has("homes") {
		c.Homes = nil
		for letter := range strings.SplitSeq(w["homes"], ",") {
			c.Homes = append(c.Homes, uuidOf(letter))
		}
	}
	for xid, spool := range map[string]relay.Spool{"prepared": {ID: 1}, "lost": {}} {
		if txn := parseTxn(w[xid], host); w.has(xid) {
			c.Prepared[xid] = record.Prepared{GTID: txn.GTID, Start: txn.Start, Spool: spool}
		}
	}
	if left := parseTxn(w["left"], host); w.has("left") {
		left.Host = left.GTID.UUID
		c.Left = map[binlog.UUID]record.TxnFingerprint{left.Host: left}
	}
	return c
}

func parseNode(w words) *node {
	return &node{
		Node:    record.Node{UUID: uuidOf(w["host"]), Address: strings.ToLower(w["host"]) + ":3306"},
		version: 80400, gtids: !w.has("no-gtids"), acks: w.has("semi-sync"), readOnly: w.has("read-only"), logsUpdates: !w.has("no-log-updates"),
		executed: parseSet(w["executed"]), purged: parseSet(w["purged"]),
	}
}

// TestResumeTranscripts plays testdata/resume. The other commands are the kinds of event, and "restart":
//
//	connected host=A executed=SET [purged=SET] [semi-sync] [no-gtids]
//	files-skipped to=4:4 | copy-received of=F | failed [fault|unconfirmed] [progressed] | located | …
//	restart [offline] [no-auto-position]
func TestResumeTranscripts(t *testing.T) {
	modes := []string{direct: "direct", locating: "locating", backfilling: "backfilling", backfillingFromOldest: "backfilling-from-oldest"}
	datadriven.Walk(t, "testdata/resume", func(t *testing.T, path string) {
		var x world
		var plan *dumpPlan
		s := resumeState{autoPosition: true}
		x.play(t, path, func(data *datadriven.TestData, w words) string {
			e := resumeEvent{kind: eventKind(data.Cmd), cursor: x.cursor, peers: x.peers, plan: plan, progressed: w.has("progressed")}
			switch e.kind {
			case "restart":
				s = resumeState{offline: w.has("offline"), autoPosition: !w.has("no-auto-position")}
				return ""
			case connected:
				e.node = parseNode(w)
			case filesSkipped:
				e.file = parsePosition(w["to"])
			case copyReceived:
				e.series.UUID = uuidOf(w["of"])
			case fileMissing:
				e.err = halt("%w", errNoFile)
			case failed:
				e.err = errors.New("lost the connection")
				if w.has("fault") || w.has("unconfirmed") {
					e.err = &fault{error: binlog.ErrChecksum, unconfirmed: w.has("unconfirmed")}
				}
			case started, backfilled, located, newBinlog, nodeChanged, stopped:
			default:
				t.Fatalf("unknown command %s", data.Cmd)
			}
			var act resumeAction
			s, act = s.next(e)
			line := fmt.Sprintf("%s: %s", modes[s.mode], act.kind)
			if act.err != nil {
				return shorten(line, brief(act.err))
			}
			if plan = act.plan; plan != nil {
				return shorten(append([]string{line}, describePlan(plan)...)...)
			}
			return line
		})
	})
}

func describePlan(p *dumpPlan) []string {
	lines := []string{fmt.Sprintf("by position from %s, new from %s", p.from, p.skipUntil)}
	if p.byGTID() {
		lines[0] = "by GTID, all but " + p.have.String()
	} else if p.from.File == "" {
		lines[0] = fmt.Sprintf("by position from the oldest file, new from %s", p.skipUntil)
	}
	if p.isComparing() {
		lines = append(lines, fmt.Sprintf("compare %s@%s", p.compare.GTID, p.compare.Start))
	}
	for key := range p.lost {
		if p.byGTID() {
			lines = append(lines, "fetch the prepare "+key.gtid.String())
		} else {
			lines = append(lines, "fetch the prepare at "+key.start.String())
		}
	}
	if p.backfillTo.File != "" {
		lines = append(lines, "end at "+p.backfillTo.String())
	}
	if len(p.excluded) > 0 {
		lines = append(lines, fmt.Sprint("no new dump for copies of ", slices.Compact(slices.Clone(p.excluded))))
	}
	return lines
}

// TestFailoverTranscripts plays testdata/failover. "choose" begins a session, and "probe" is
// a heartbeat within one. Under either, each line is one of the channel's hosts:
//
//	host=A down
//	host=A executed=SET [purged=SET] [read-only] [follows] [no-gtids] [no-log-updates] [filters]
//
// "found TXN [check=N] [other-time] [other-hash] [no-times]" answers a check of the last choice.
func TestFailoverTranscripts(t *testing.T) {
	datadriven.Walk(t, "testdata/failover", func(t *testing.T, path string) {
		var x world
		var s hostState
		var checks []hostCheck
		x.play(t, path, func(data *datadriven.TestData, w words) string {
			switch data.Cmd {
			case "found":
				return shorten(answerCheck(checks, s.host, data.CmdArgs[0].Key, w))
			case "choose":
				s = hostState{}
			}
			c := &Channel{name: "east", cursor: x.cursor, taken: &binlog.GTIDSet{}, opts: Options{Cluster: &Cluster{}}}
			c.opts.Cluster.Join(c.name, c.cursor)
			c.publish()
			p := probeResult{past: c.history(), hosts: parseHosts(data.Input), peers: x.peers}
			var act hostAction
			s, act = s.next(p)
			lines := []string{fmt.Sprintf("choosing: %s", act.kind)}
			if s.phase == reading {
				lines[0] = fmt.Sprintf("reading %s: %s", s.host.UUID, act.kind)
			}
			if act.err != nil && isFault(act.err) {
				lines = append(lines, brief(act.err))
			} else if act.err != nil {
				_, reasons, _ := strings.Cut(act.err.Error(), "up to date: ")
				lines = append(lines, reasons)
			}
			if act.kind == actConnect {
				checks = p.past.checksOf(s.host, x.cursor)
				for _, check := range checks {
					if check.unread == nil {
						lines = append(lines, fmt.Sprintf("check that %s is unchanged", check.txn.GTID))
					} else {
						lines = append(lines, fmt.Sprintf("check that %s precedes %s", check.txn.GTID, check.unread))
					}
				}
			}
			for _, name := range slices.Sorted(maps.Keys(act.alarms)) {
				if cause := act.alarms[name]; cause != nil {
					lines = append(lines, fmt.Sprintf("alarm %s: %s", name, brief(cause)))
				}
			}
			return shorten(lines...)
		})
	})
}

func parseHosts(input string) (hosts []*host) {
	for line := range strings.Lines(input) {
		w := parseWords(line)
		h := &host{cfg: config.Channel{Host: strings.ToLower(w["host"]), Port: 3306}, node: parseNode(w), follows: w.has("follows")}
		if w.has("down") {
			h.node, h.ineligible = nil, errors.New("it is down")
		}
		if w.has("filters") {
			h.faults = []conn.ApplierFault{{Problem: "its replication has filters"}}
		}
		hosts = append(hosts, h)
	}
	return hosts
}

func answerCheck(checks []hostCheck, h *host, gtid string, w words) string {
	check := checks[0]
	if w.has("check") {
		check = checks[must(strconv.Atoi(w["check"]))-1]
	}
	found := parseTxn(gtid+"@1:4", h.UUID)
	if w.has("other-time") {
		found.Original = 2
	} else if !w.has("no-times") {
		found.Original = 1
	}
	if w.has("other-hash") {
		found.Hash++
	}
	if err := check.verdict(h, found); err != nil {
		return brief(err)
	}
	return "ok"
}
