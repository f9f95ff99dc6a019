package channel

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/record"
)

// After RESET BINARY LOGS AND GTIDS a node uses its file names, positions and GTIDs
// again, and neither kind of dump reports that. A session proves that it reads the
// same binlog as the last one did by the first of these that is still there:
//
//  1. The last transaction taken, which the session itself reads again (dumpPlan.compare).
//  2. The last transaction before the channel's start, and the time at which the
//     cursor's file was created.
//  3. An oldest file that is newer than the cursor's, with the last transaction
//     taken in gtid_purged.
//
// A running dump can also pass from a deleted file into a file of the new binlog, or
// stay silent at the end of a deleted one. The first case is checked on entering the
// file, and the second by asking an idle node where its binlog ends.

// errReplaced marks a binlog that does not continue the one that the channel has read.
var errReplaced = errors.New("the node's binlog was reset or replaced")

// errPurgedFile marks a cursor whose file is older than all that the node has.
var errPurgedFile = errors.New("the cursor's file is purged")

// checkFile is called on entering a file, before the cursor moves there.
func (a *assembler) checkFile(at binlog.Position, f fileHeader) error {
	c := a.cursor
	if !a.comparesFiles() {
		return nil
	}
	inCursorFile := at.File == c.Position.File
	switch {
	case inCursorFile && c.FileCreated != 0 && f.created != c.FileCreated:
		return a.checkBinlog()
	case a.isComparing() || f.announced:
		return nil
	case inCursorFile && a.lastBeforeStart().Start.File == "":
		return nil
	default:
		return a.checkBinlog()
	}
}

// comparesFiles reports whether the node must have the files that the cursor was made on.
func (a *assembler) comparesFiles() bool {
	was := a.cursor.Node.UUID
	switch {
	case a.ch.opts.Offline:
		return false
	case a.node.isWeave && a.ch.opts.Config.AutoPosition:
		// A global log never reuses a GTID, but a restore or a forced promotion writes its files anew.
		return false
	default:
		return a.node.executed == nil || was == a.node.UUID || was == binlog.UUID{}
	}
}

// lastBeforeStart returns the last transaction before the start, for as long as no later one can prove more.
func (a *assembler) lastBeforeStart() record.TxnFingerprint {
	w := a.cursor.Origin.LastBefore
	if a.cursor.LastTaken.Start.File != "" || w.Host != a.node.UUID || a.mayUseGTIDs() && a.node.hasPurged(w.GTID) {
		return record.TxnFingerprint{}
	}
	return w
}

func (a *assembler) mayUseGTIDs() bool { return a.node.gtids && a.ch.opts.Config.AutoPosition }

// checkBinlog compares the node's files with the cursor, over connections of its own.
func (a *assembler) checkBinlog() error {
	oldest, err := a.checkCursorFile()
	if errors.Is(err, errReplaced) && a.keepsGTIDs(oldest) {
		return a.moveTo(oldest)
	}
	filePurged := errors.Is(err, errPurgedFile)
	if err != nil && !filePurged {
		return err
	}
	if w := a.lastBeforeStart(); w.Start.File != "" {
		held, err := a.ch.holds(a.ctx, w)
		if held || err != nil {
			return err
		}
		if _, err := a.ch.readHeader(a.ctx, w.Start.File); !errors.Is(err, errNoFile) {
			return suspectAt(w.Start, "the last transaction before the channel's start is no longer there; %s", remedyDiverged)
		}
	}
	if !filePurged || !a.byGTID() {
		return nil
	}
	if unpurged := a.lastKnown().Minus(oldest.purged); !unpurged.IsEmpty() {
		return suspectAt(binlog.Position{}, "%w: %s is gone, but gtid_purged lacks %s, which was logged no later; %s",
			errReplaced, a.cursor.Position.File, unpurged, remedyDiverged)
	}
	return nil
}

// checkCursorFile returns nil if the node has the cursor's file. With errReplaced
// and errPurgedFile it also returns the node's oldest file.
func (a *assembler) checkCursorFile() (*headerFinder, error) {
	c := a.cursor
	current, err := a.ch.readHeader(a.ctx, c.Position.File)
	missing := errors.Is(err, errNoFile)
	if err != nil && !missing {
		return nil, err
	}
	if !missing && (c.FileCreated == 0 || current.created == c.FileCreated) {
		return current, nil
	}
	oldest, err := a.ch.readHeader(a.ctx, "")
	switch {
	case err != nil:
		return nil, err
	case !missing:
		return oldest, halt("%w: its %s is not the file that this channel knew under that name; %s", errReplaced, c.Position.File, remedyDiverged)
	case oldest.start.Compare(c.Position) <= 0:
		return oldest, halt("%w: it lacks %s, and has the earlier %s; %s", errReplaced, c.Position.File, oldest.start.File, remedyDiverged)
	default:
		return oldest, errPurgedFile
	}
}

// lastKnown returns GTIDs that the node had logged by the cursor's position.
func (a *assembler) lastKnown() *binlog.GTIDSet {
	last := a.cursor.LastTaken
	if last.Start.File == "" {
		return a.cursor.Origin.Given.Filter(a.node.owns)
	}
	return setOf(last.GTID)
}

// keepsGTIDs reports whether a new binlog began with SET gtid_purged to all that the channel
// has, as after a restore. No GTID is then used twice, and a replica would go on too.
func (a *assembler) keepsGTIDs(oldest *headerFinder) bool {
	c := a.cursor
	lastHadNoGTID := c.LastRead.Start.File != "" && c.LastRead.GTID.Number == 0
	if !a.mayUseGTIDs() || lastHadNoGTID {
		return false
	}
	// Previous GTIDs lists only what was logged, and not what gtid_purged was set to.
	restored := oldest.purged.Minus(oldest.before)
	return !restored.IsEmpty() && restored.ContainsSet(requiredGTIDs(c, a.node))
}

// moveTo puts the cursor at the start of a new binlog, and ends the session.
func (a *assembler) moveTo(oldest *headerFinder) error {
	a.ch.log.Info("the node has begun a new binlog, and has kept its GTIDs", zap.Stringer("at", oldest.start))
	a.file, a.fileCreated = oldest.start.File, oldest.created
	a.noteSource(oldest.start)
	if err := a.out.flush(); err != nil {
		return err
	}
	return a.stop(resumeEvent{kind: newBinlog})
}

// connectSecond opens a link whose dump does not end the session's, as one with the same UUID would.
func (c *Channel) connectSecond(ctx context.Context) (link, *node, error) {
	if d, ok := c.source.(*dumper); ok {
		second := &dumper{cfg: d.cfg, opts: &Options{ServerUUID: uuid.New()}}
		return second.connect(ctx)
	}
	return c.source.connect(ctx)
}

// readHeader reads the opening events of one of the node's files, or of its oldest if name is empty.
func (c *Channel) readHeader(ctx context.Context, name string) (*headerFinder, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l, n, err := c.connectSecond(ctx)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	finder := &headerFinder{before: &binlog.GTIDSet{}, purged: n.purged}
	err = scan(ctx, l, request{from: binlog.Position{File: name, Offset: binlog.FirstEvent}}, finder)
	switch {
	case err == nil, isEnd(err) && finder.start.File != "":
		return finder, nil
	case isEnd(err):
		return nil, fmt.Errorf("the node sent no header of %q", name)
	default:
		return nil, err
	}
}

// headerFinder is the visitor that reads one file up to its first transaction.
type headerFinder struct {
	nopVisitor
	start   binlog.Position
	created uint32
	// before is the file's Previous GTIDs, and purged the node's gtid_purged: nil for a folder.
	before, purged *binlog.GTIDSet
}

func (s *headerFinder) enter(at binlog.Position, f fileHeader) error {
	if s.start.File != "" {
		return errStop
	}
	s.start, s.created = at, f.created
	return nil
}

func (s *headerFinder) previous(_ binlog.Position, set *binlog.GTIDSet) error {
	s.before = set
	return errStop
}

func (s *headerFinder) begin(*transaction, binlog.Event) error { return errStop }

// awaitReset returns once an idle node's binlog has become shorter than what was
// read, or ctx has ended. The next session then finds the cause.
func (c *Channel) awaitReset(ctx context.Context, cfg config.Channel) {
	var before binlog.Position
	for pause.For(ctx, pollSoon*cfg.Heartbeat/2) {
		s := c.Status()
		if !s.Connected || !s.CaughtUp || s.Position != before {
			before = s.Position
			continue
		}
		if c.hasShrunk(ctx, cfg, s) {
			return
		}
		before = binlog.Position{}
	}
}

// hasShrunk reports false if the node does not answer, which the session notices by itself.
func (c *Channel) hasShrunk(ctx context.Context, cfg config.Channel, s Status) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	required := c.history().required
	l, n, err := (&dumper{cfg: cfg}).open(ctx)
	if err != nil {
		return false
	}
	defer l.Close()
	if n.isWeave || n.UUID != s.Node.UUID {
		return false
	}
	if !n.executed.ContainsSet(required) {
		return true
	}
	status, err := l.BinlogStatus()
	if err != nil {
		return false
	}
	end, err := binlog.ParsePosition(status["File"] + ":" + status["Position"])
	return err == nil && end.Compare(s.Position) < 0
}
