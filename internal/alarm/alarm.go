// Package alarm keeps the conditions that need an operator, for as long as they last.
//
// A Board is safe for concurrent use, and a nil one ignores everything.
// docs/alarms.md says what to do for each name.
package alarm

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// The names of a server's own alarms.
const (
	Disk          = "disk"
	DiskSpace     = "disk_space"
	Certificate   = "certificate"
	Unmerged      = "unmerged"
	Handoff       = "handoff"
	DDLClash      = "ddl_clash"
	Source        = "source"
	Etcd          = "etcd"
	NoLeader      = "no_leader"
	TwoActive     = "two_active"
	NoMirror      = "no_mirror"
	Publishing    = "publishing"
	Retention     = "retention"
	RetentionHeld = "retention_held"
	Archive       = "archive"
	ArchiveLost   = "archive_lost"
)

// The names of the alarms whose subject is a channel.
const (
	Subscription = "subscription"
	Diverged     = "diverged"
	Failover     = "failover"
	StrayWrites  = "stray_writes"
	Standbys     = "standbys"
	SemiSync     = "semi_sync"
	NodePurge    = "node_purge"
	RelayQuota   = "relay_quota"
)

// Alarm is one condition.
type Alarm struct {
	// Name is its kind, and Subject the channel, mirror or certificate that it is about, if any.
	Name    string    `json:"name"`
	Subject string    `json:"subject"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
}

// Board holds the alarms of one server.
type Board struct {
	logger *zap.Logger
	mu     sync.Mutex
	raised map[[2]string]Alarm
}

// NewBoard returns a board that logs when an alarm begins and ends.
func NewBoard(logger *zap.Logger) *Board {
	return &Board{logger: logger, raised: map[[2]string]Alarm{}}
}

// Set raises an alarm or brings its message up to date. A nil cause clears it.
func (b *Board) Set(name, subject string, cause error) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	key := [2]string{name, subject}
	a, raised := b.raised[key]
	if cause == nil {
		delete(b.raised, key)
		if raised {
			b.logger.Info("alarm cleared", zap.String("alarm", name), zap.String("subject", subject))
		}
		return
	}
	if !raised {
		a = Alarm{Name: name, Subject: subject, Since: time.Now().UTC()}
		b.logger.Warn("alarm", zap.String("alarm", name), zap.String("subject", subject), zap.Error(cause))
	}
	a.Message = cause.Error()
	b.raised[key] = a
}

// SetAll is Set for each subject of one name, and clears the subjects that causes leaves out.
func (b *Board) SetAll(name string, causes map[string]error) {
	if b == nil {
		return
	}
	for _, a := range b.List() {
		if a.Name == name && causes[a.Subject] == nil {
			b.Set(name, a.Subject, nil)
		}
	}
	for subject, cause := range causes {
		b.Set(name, subject, cause)
	}
}

// First returns a raised alarm of the first of the names that has one, and that is about no subject.
func (b *Board) First(names ...string) (Alarm, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, name := range names {
		if a, raised := b.raised[[2]string{name, ""}]; raised {
			return a, true
		}
	}
	return Alarm{}, false
}

// List returns the alarms, by name and subject. It is never nil.
func (b *Board) List() []Alarm {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := slices.AppendSeq([]Alarm{}, maps.Values(b.raised))
	slices.SortFunc(all, func(x, y Alarm) int { return cmp.Or(cmp.Compare(x.Name, y.Name), cmp.Compare(x.Subject, y.Subject)) })
	return all
}
