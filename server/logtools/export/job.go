package export

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/server/logtools/inspect"
	"github.com/binweave/binweave/storage"
)

// lookAhead is how far past the stop, in microseconds, each node's transactions are
// read. What comes after that is left out in any case, so only the report could gain.
const lookAhead = 60e6

// job is one export.
type job struct {
	bounds
	Source
	req    Request
	in     *reader
	out    writer
	cut    *cut
	report Report

	// head is all GTIDs of the log, seen those before the reader, and have those of the start.
	head, seen, have *binlog.GTIDSet
	// hole is what the start lacks, and has entered the log as a channel's baseline.
	hole *binlog.GTIDSet
	// forced gives, for each forced unlock, the channel that lost the unit.
	forced map[binlog.GTID]string
	// inverted holds each lock that lies before its unlock, and that unlock.
	inverted [][2]binlog.GTID
	// passed holds the channels that have shown a late transaction, and far the nodes that are past lookAhead.
	passed map[string]bool
	far    map[binlog.UUID]bool
	latest int64
	// waiting is an empty transaction that is taken, unless it turns out to be half of an XA pair.
	current, waiting *transaction
	isWaiting        bool
}

func newJob(source Source, req Request, emit func([]byte) error) *job {
	j := &job{
		Source: source, req: req,
		in: &reader{inspect.NewEventReader(source.Log, true)}, out: writer{emit: emit}, cut: newCut(req.TrustClocks),
		report: Report{GTIDSet: &binlog.GTIDSet{}, Channels: []Taken{}, HeldBack: []Held{}, Warnings: []string{}},
		have:   &binlog.GTIDSet{}, hole: &binlog.GTIDSet{}, current: &transaction{}, waiting: &transaction{},
		forced: map[binlog.GTID]string{}, passed: map[string]bool{}, far: map[binlog.UUID]bool{},
	}
	if req.After != nil {
		j.have = req.After
	}
	return j
}

func (j *job) run(ctx context.Context) error {
	channels, err := j.listChannels(ctx) // first, so that the log has what they report as merged
	if err != nil {
		return err
	}
	var end binlog.Position
	end, j.head = j.Log.Head()
	if end.File == "" {
		return errors.New("the global log has no file yet")
	}
	if err := j.findBounds(ctx, end); err != nil {
		return err
	}
	if j.limit != noLimit {
		if err := j.loadHistory(ctx); err != nil {
			return err
		}
	}
	j.seen, j.latest, j.out.previous = j.start.Executed.Clone(), j.start.Latest, j.have.Clone()
	j.out.previous.AddSet(j.seen)
	if err := j.scan(ctx); errors.Is(err, storage.ErrNoFile) {
		return errOvertaken(err)
	} else if err != nil {
		return err
	}
	if err := j.checkComplete(channels); err != nil {
		return err
	}
	if err := j.out.finish(); err != nil {
		return err
	}
	j.report.Files, j.report.Needs = j.out.files, j.out.previous.Minus(j.report.GTIDSet)
	return j.out.send(rowReport, &j.report)
}

var errNodeNotAsked = errors.New("no server is running to ask its node")

// listChannels returns none unless the stop is a time.
func (j *job) listChannels(ctx context.Context) (all []Channel, _ error) {
	if j.req.Stop == nil || j.req.Stop.Time.IsZero() {
		return nil, nil
	}
	if j.Channels != nil {
		return j.Channels(ctx, j.req.Stop.Time), nil
	}
	m, err := merge.Observe(j.Log)
	if err != nil {
		return nil, err
	}
	names, err := m.Channels()
	for _, name := range names {
		all = append(all, Channel{Name: name, Lag: errNodeNotAsked})
	}
	return all, err
}

// loadHistory finds the forced unlocks, and those that lie after their locks.
func (j *job) loadHistory(ctx context.Context) error {
	early := inspect.NewEarlyLocks()
	for e, err := range merge.History(j.Log) {
		if err != nil {
			return err
		} else if e.Forced {
			j.forced[e.GTID] = e.Channel
		}
		if lock, found := early.Add(e); found {
			j.inverted = append(j.inverted, [2]binlog.GTID{lock.GTID, e.GTID})
			j.cut.seqs[e.Seq] = j.isUnlockLate(ctx, e)
		}
	}
	return nil
}

// isUnlockLate goes by the unlock's transaction, since the history has the time at which a standby applied it.
func (j *job) isUnlockLate(ctx context.Context, unlock merge.Merged) bool {
	committed := unlock.Time
	if entry, err := inspect.Find(ctx, j.Log, inspect.Target{GTID: unlock.GTID}); err == nil { // it may be purged
		if t, err := inspect.Describe(j.Log, entry); err == nil {
			committed = t.Time
		}
	}
	return committed.UnixMicro() > j.limit
}

func (j *job) scan(ctx context.Context) error {
	total, err := j.bytesToRead()
	if err != nil {
		return err
	}
	var done, told int64
	file := j.start.Position.File
	for entry, err := range j.Log.Entries(storage.NearPosition(j.start.Position)) {
		if err != nil {
			return err
		} else if ctx.Err() != nil {
			return ctx.Err()
		} else if done == 0 && j.start.Position.Compare(binlog.Position{File: j.Log.Files()[0].Name}) < 0 {
			return storage.ErrNoFile // the list has begun at what is left
		} else if entry.Start.Compare(j.until) >= 0 {
			// If that cannot be read, it is no half of anything that could be exported.
			return j.decideWaiting(j.isWaiting && j.in.examine(entry, j.current, func() bool { return false }) == nil)
		}
		if entry.Start.File != file {
			file = entry.Start.File
			if j.isOver() {
				break
			} else if err := j.enterFile(entry.Start); err != nil {
				return err
			}
		}
		if err := j.step(entry); err != nil {
			return err
		}
		if t := j.current; t.late && !j.far[t.gtid.UUID] && t.committed()-j.limit > lookAhead {
			j.far[t.gtid.UUID] = true
			if j.isOver() {
				break
			}
		}
		done += entry.Length
		if done-told > 4<<20 {
			if err := j.out.send(rowProgress, progress{done, total}); err != nil {
				return err
			}
			told = done
		}
	}
	return j.decideWaiting(false)
}

// bytesToRead returns about how much there is to read.
func (j *job) bytesToRead() (total int64, _ error) {
	for _, f := range j.Log.Files() {
		if j.start.Position.Compare(binlog.Position{File: f.Name, Offset: f.Size}) > 0 || j.until.Compare(binlog.Position{File: f.Name}) < 0 {
			continue
		} else if f.Evicted && j.Channels == nil {
			return 0, fmt.Errorf("%s lies only in the archive; start the server, and export through it", f.Name)
		}
		if f.Name == j.until.File {
			f.Size = j.until.Offset
		}
		total += f.Size
	}
	return total - j.start.Position.Offset, nil
}

// isOver reports whether all that is unread comes from nodes that are far past the stop.
func (j *job) isOver() bool {
	return j.limit != noLimit && !slices.ContainsFunc(j.head.Minus(j.seen).Series(), func(s binlog.Series) bool { return !j.far[s.UUID] })
}

// enterFile takes note of a baseline, which enters the log between two files.
func (j *job) enterFile(first binlog.Position) error {
	m, err := j.Log.Landmark(storage.NearPosition(first))
	if err != nil {
		return err
	}
	baseline := m.Executed.Minus(j.seen)
	if baseline.IsEmpty() {
		return nil
	} else if err := j.decideWaiting(false); err != nil {
		return err
	}
	j.seen.AddSet(baseline)
	if j.req.After != nil {
		j.hole.AddSet(baseline.Minus(j.have))
	} else {
		j.out.previous.AddSet(baseline)
	}
	return nil
}

func (j *job) step(entry storage.Entry) error {
	t := j.current
	err := j.in.examine(entry, t, func() bool {
		t.late = j.isLate(&t.opening)
		return j.cut.needsUses(t.late)
	})
	if err != nil {
		return err
	}
	j.seen.Add(t.gtid)
	j.latest = max(j.latest, t.committed())
	if entry.Start.Compare(j.from) < 0 || j.have.Contains(t.gtid) {
		j.out.previous.Add(t.gtid)
		if t.late {
			return errPastStop(fmt.Sprintf("%s, stamped %s", t.gtid, formatTime(t.committed())))
		}
		return j.decideWaiting(false)
	}
	t.forcedFrom = j.forced[t.gtid]
	reason := j.cut.decide(&t.effects)
	switch err := j.decideWaiting(reason != ""); {
	case err != nil:
		return err
	case t.late:
		j.passed[t.channel] = true
	case reason != "":
		j.hold(t, reason)
	case t.empty:
		j.current, j.waiting, j.isWaiting = j.waiting, t, true
		j.current.late = false
	default:
		return j.take(t)
	}
	return nil
}

// decideWaiting decides on the waiting transaction, now that the current one is. Alone, the
// first half of an XA pair would tell of a prepared transaction that no server has.
func (j *job) decideWaiting(currentLeftOut bool) error {
	if !j.isWaiting {
		return nil
	}
	j.isWaiting = false
	if next := j.current; currentLeftOut && next.commitsXA && next.channel == j.waiting.channel {
		j.hold(j.waiting, fmt.Sprintf("it stands for an XA PREPARE whose commit, %s, is left out", next.gtid))
		return nil
	}
	return j.take(j.waiting)
}

func (j *job) take(t *transaction) error {
	if !j.hole.IsEmpty() {
		return errLacking(j.hole)
	}
	r := &j.report
	i := slices.IndexFunc(r.Channels, func(c Taken) bool { return c.Channel == t.channel })
	if i < 0 {
		i, r.Channels = len(r.Channels), append(r.Channels, Taken{})
	}
	r.Channels[i] = Taken{t.channel, r.Channels[i].Transactions + 1, t.gtid, time.UnixMicro(t.committed()).UTC()}
	r.Transactions++
	r.GTIDSet.Add(t.gtid)
	return j.out.copy(j.in, t)
}

func (j *job) hold(t *transaction, reason string) {
	r := &j.report
	i := slices.IndexFunc(r.HeldBack, func(h Held) bool { return h.Channel == t.channel && h.Reason == reason })
	if i < 0 {
		i, r.HeldBack = len(r.HeldBack), append(r.HeldBack, Held{t.channel, &binlog.GTIDSet{}, reason})
	}
	r.HeldBack[i].GTIDSet.Add(t.gtid)
}

// checkComplete warns of what the export may lack, or refuses it.
func (j *job) checkComplete(channels []Channel) error {
	warn := func(format string, args ...any) {
		j.report.Warnings = append(j.report.Warnings, fmt.Sprintf(format, args...))
	}
	unread := j.head.Minus(j.seen).Minus(j.Log.Purged())
	if beyond := unread.Minus(unread.Minus(j.have)); !beyond.IsEmpty() && j.limit != noLimit {
		return errPastStop(beyond.String())
	} else if !beyond.IsEmpty() {
		warn("the start already has %s, which the global log has after the stop", beyond)
	}
	if j.report.Transactions == 0 {
		warn("no transaction lies between the start and the stop")
	}
	if j.limit == noLimit {
		return nil
	}
	if len(j.passed) == 0 && j.latest > 0 {
		warn("the stop lies past the end of the log, whose latest transaction is stamped %s", formatTime(j.latest))
	}
	var holes []string
	for _, pair := range j.inverted {
		if taken := j.report.GTIDSet; taken.Contains(pair[0]) && !taken.Contains(pair[1]) && !j.have.Contains(pair[1]) {
			holes = append(holes, fmt.Sprintf("the lock in %s is taken without its unlock, in %s, which the log has after it", pair[0], pair[1]))
		}
	}
	if !j.hole.IsEmpty() {
		holes = append(holes, fmt.Sprintf("the start lacks %s, which lies before a channel's start, and may have committed before the stop", j.hole))
	}
	for _, c := range channels {
		switch {
		case c.Lag == nil || j.passed[c.Name]:
		case j.Offline:
			warn("the files of channel %s have nothing later than the stop; check that the merge was given all of them", c.Name)
		default:
			holes = append(holes, fmt.Sprintf("channel %s may not have merged everything up to the stop: %v", c.Name, c.Lag))
		}
	}
	if len(holes) > 0 && !j.req.AllowIncomplete {
		return fmt.Errorf("the export may have a hole, so nothing was written: %s; "+
			"let the channels catch up or stop earlier, or take what the log has with --allow-incomplete", strings.Join(holes, "; "))
	}
	j.report.Warnings = append(j.report.Warnings, holes...)
	return nil
}
