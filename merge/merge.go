// Package merge merges the channels' transactions into the global log.
//
//   - A transaction is merged whole and once, and a channel keeps its own order.
//   - A lock is merged only after the unlock that it names. Until then its
//     channel waits, and no other.
//   - Among the channels that may go on, the earliest commit goes first.
//   - A transaction that breaks the rules of ownership halts its channel.
//   - Among the channels whose nodes subscribe to the log, a database belongs to its first writer until it is locked.
//   - Those channels' account statements are reissued, in a form that no server refuses.
//   - The channels' positions and the owners commit together with the log.
//
// The decisions (order, owners, guard, cluster) have no I/O, clock or goroutine. Run is
// the loop around them, and a Merger's other methods may be called beside it.
// docs/ordering.md gives the rules.
package merge

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// Options is what a merger works with.
type Options struct {
	Log   *storage.Log
	Relay *relay.Relay
	// ServerID and ServerUUID go into the transactions that binweave writes itself.
	ServerID   uint32
	ServerUUID binlog.UUID
	// Offline waits for every channel's next transaction, so that equal input
	// gives equal bytes, and ends when the channels have.
	Offline bool
	// WarnOnly merges a violation, and logs it.
	WarnOnly bool
	// UnlocksBeforeStart is the user's word that no channel will bring these.
	UnlocksBeforeStart []uint64
	// Unmanaged, if set, reports a database that gets no implicit owner. foldsCase is set if the nodes ignore letter case.
	Unmanaged func(db string, foldsCase bool) bool
	// LogsInAs, if set, reports a user name that a channel logs in with. Statements about its accounts stay on their node.
	LogsInAs func(user string) bool
	// SkippedDir, on FS, is the quarantine for the transactions that an operator skips.
	FS         vfs.FS
	SkippedDir string
	Logger     *zap.Logger
}

// Keys of what is saved with the log's commits, as JSON.
const (
	keyCounters = "counters"
	keyCursor   = "cursor/" // and a channel's name
	keyFormer   = "former/" // and the UUID that a removed channel assigned under
	keyOwner    = "owner/"  // and a database, a zero byte and a table

	keyMember      = "member/"       // and a channel's name
	keyUnmanaged   = "unmanaged/"    // and a database
	keyRecentDDL   = "recent ddl/"   // and an object, as for an owner
	keySkippedDDL  = "skipped ddl/"  // likewise
	keyFenceReview = "fence review/" // and a channel's name, a zero byte and a database
	keyAccount     = "account/"      // and its quoted name
	keyView        = "view/"         // and a view, as for an owner
	keyTied        = "tied/"         // and a database
)

type counters struct {
	// TableID is the last one given out.
	TableID uint64 `json:"table_id"`
	// Own counts the transactions under the server's own UUID.
	Own int64 `json:"own"`
	// Seq is the highest sequence event met.
	Seq uint64 `json:"seq"`
}

// Merger is the only writer of a global log.
type Merger struct {
	opts Options
	log  *storage.Log
	// wake tells the loop that a queue has grown.
	wake     chan struct{}
	requests chan request
	ended    chan struct{}

	// The loop's own.
	order   order
	cluster *cluster
	inputs  []*Input
	// emptyInputs holds the running inputs whose queues had no transaction when last polled.
	emptyInputs []*Input
	counters    counters
	saved       counters
	// barrier is the latest transaction that all later ones wait for on a replica.
	barrier int64
	// schemaChanges counts the DDL merged since the server started.
	schemaChanges int64
	// pending is the bytes appended since the last commit; dirty is set by any change.
	pending int64
	dirty   bool
	scratch []byte
	spooled *binlog.Scanner

	mu        sync.RWMutex
	published published
}

// New returns a merger that stands where the log's last commit left it.
func New(opts Options) (*Merger, error) {
	m, err := Observe(opts.Log)
	if err != nil {
		return nil, err
	}
	m.opts, m.barrier, m.spooled = opts, opts.Log.Count(), binlog.NewScanner(nil, 256<<10)
	m.wake, m.requests, m.ended = make(chan struct{}, 1), make(chan request), make(chan struct{})
	m.order = order{owners: newOwners(), merged: opts.Log.Appended()}
	for _, c := range m.published.owners {
		m.order.owners.replace(c.Unit, &c)
	}
	m.cluster = newCluster(m.order.owners, m.exempts)
	if err := m.cluster.load(opts.Log); err != nil {
		return nil, err
	}
	m.publishCluster()
	return m, nil
}

// Observe returns a merger that cannot run, and tells of the owners and cursors
// in a log that another writes.
func Observe(log *storage.Log) (*Merger, error) {
	saved, errCounters := storage.Saved[counters](log, keyCounters)
	chains, errChains := storage.Saved[Owner](log, keyOwner)
	members, errMembers := storage.Saved[member](log, keyMember)
	unmanaged, errUnmanaged := storage.Saved[bool](log, keyUnmanaged)
	cursors, errCursors := storage.Saved[struct{ Node record.Node }](log, keyCursor)
	if err := errors.Join(errCounters, errChains, errMembers, errUnmanaged, errCursors); err != nil {
		return nil, err
	}
	m := &Merger{log: log, counters: saved[""], saved: saved[""]}
	m.published = published{
		owners: map[seqevent.Unit]Owner{}, members: map[string]bool{}, unmanaged: unmanaged, foldsCase: map[string]bool{},
		seq: m.counters.Seq, changed: make(chan struct{}),
	}
	for channel := range members {
		m.published.members[channel] = true
	}
	for channel, cursor := range cursors {
		m.published.foldsCase[channel] = cursor.Node.FoldsCase
	}
	for _, c := range chains {
		m.published.owners[c.Unit] = c
	}
	return m, nil
}

// Channels lists, by name, the channels that have a position in the log and were not removed.
func (m *Merger) Channels() ([]string, error) {
	cursors, err := storage.Saved[*record.Cursor](m.log, keyCursor)
	return slices.Sorted(maps.Keys(cursors)), err
}

// Cursors returns how far each channel is merged, also those that are gone.
func (m *Merger) Cursors() ([]*record.Cursor, error) {
	named, errNamed := storage.Saved[*record.Cursor](m.log, keyCursor)
	removed, errRemoved := storage.Saved[*record.Cursor](m.log, keyFormer)
	return slices.AppendSeq(slices.Collect(maps.Values(named)), maps.Values(removed)), errors.Join(errNamed, errRemoved)
}
