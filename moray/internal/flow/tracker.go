package flow

import (
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/binweave/binweave/moray/internal/change"
)

// statusTracker gathers a flow's status.
type statusTracker struct {
	mu sync.Mutex
	// counts has the position, the generation and the counters.
	counts Status
	// source is set during an attempt.
	source change.Source
	// oldest is the time of the first transaction that waits, if any does.
	oldest time.Time
	// lastErr ended the last attempt, and stands until the flow is seen to be past it.
	lastErr error
	// lastErrText is the text of the last fault, which came at lastErrTime.
	lastErrText string
	lastErrTime time.Time
	// began is when this attempt did.
	began time.Time
}

// haltRecurs is how long an attempt must last, with nothing waiting, for the last halt to count as fixed.
const haltRecurs = time.Second

// faultRecurs is how long after the last one the same fault is still no news, if nothing was applied in between.
const faultRecurs = time.Minute

// localPort differs with each connection.
var localPort = regexp.MustCompile(`:\d+->`)

func (m *statusTracker) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// noteError notes why an attempt has ended, and reports whether that is news.
func (m *statusTracker) noteError(err error) (news bool) {
	m.locked(func() {
		text := localPort.ReplaceAllString(fmt.Sprint(err), "")
		news = err != nil && (text != m.lastErrText || m.lastErr == nil && time.Since(m.lastErrTime) > faultRecurs)
		m.lastErr, m.lastErrText, m.lastErrTime = err, text, time.Now()
	})
	return news
}

func (m *statusTracker) watch(source change.Source, position []byte) {
	shown := source.Show(position)
	m.locked(func() { m.source, m.began, m.counts.Position = source, time.Now(), shown })
}

func (m *statusTracker) unwatch() {
	m.locked(func() { m.source, m.counts.Echoes = nil, m.counts.Echoes+m.source.State().Echoes })
}

func (m *statusTracker) checkpoint(position string) {
	m.locked(func() { m.counts.Position = position })
}

func (m *statusTracker) generation(name string) { m.locked(func() { m.counts.Generation = name }) }
func (m *statusTracker) conflict()              { m.locked(func() { m.counts.Conflicts++ }) }

func (m *statusTracker) applied(txns, rows int64, oldest time.Time) {
	m.locked(func() {
		m.counts.Transactions, m.counts.Rows, m.oldest = m.counts.Transactions+txns, m.counts.Rows+rows, oldest
		if txns > 0 {
			m.lastErr, m.lastErrText = nil, ""
		}
	})
}

func (m *statusTracker) status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	var source change.SourceState
	if m.source != nil {
		source = m.source.State()
	}
	settled := source.CaughtUp && m.oldest.IsZero() && time.Since(m.began) > haltRecurs
	if source.Connected && (settled || !change.IsHalt(m.lastErr)) {
		m.lastErr = nil
	}
	s, trouble := m.counts, m.lastErr
	s.Echoes += source.Echoes
	if !m.oldest.IsZero() {
		s.LagSeconds = max(time.Since(m.oldest), 0).Truncate(100 * time.Millisecond).Seconds()
	}
	switch halt, halted := errors.AsType[*change.HaltError](trouble); {
	case halted:
		s.State, s.HaltedAt = Halted, halt.ID
	case !source.Connected:
		s.State = Connecting
		if source.Trouble != nil {
			trouble = source.Trouble
		}
	case source.Copying:
		s.State, s.CopiedRows, s.EstimatedRows = Copying, source.Copied, source.Estimated
	default:
		s.State = Streaming
	}
	if trouble != nil {
		s.Error = trouble.Error()
	}
	return s
}
