// Package health finds what would otherwise go wrong unseen: a disk that fills, a certificate
// that expires, a node with writes of its own, and a node that does not apply the global log.
//
//   - It only reads, and keeps each alarm raised for as long as its cause lasts.
//   - A cause shows within ten seconds. What cannot be checked is an alarm too.
//   - A silent node holds up the checks of no other.
//
// A Monitor runs on every server, and Subscriptions on the active one. Any goroutine may ask them for their findings.
package health

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/internal/status"
	"github.com/binweave/binweave/server/cluster"
)

// interval lies between two checks.
const interval = time.Second

// Monitor checks what lies on the server's own machine.
type Monitor struct {
	Alarms *alarm.Board
	// Dirs are the folders that the server fills, which may lie on several disks.
	Dirs []string
	// SkippedDir has a folder for each channel with transactions that were quarantined.
	SkippedDir string
	// InUse returns the channels' names, and the certificates that the server depends on.
	InUse func() (channels []string, certificates []Certificate)

	diskIsLow bool
	files     certificateFiles
	findings  atomic.Pointer[status.Resources]
}

// Resources returns what the last check has measured.
func (m *Monitor) Resources() status.Resources {
	if found := m.findings.Load(); found != nil {
		return *found
	}
	return status.Resources{}
}

// Run checks until ctx ends. Check must not be called meanwhile.
func (m *Monitor) Run(ctx context.Context) {
	for pause.For(ctx, interval) {
		m.Check()
	}
}

// Check brings the alarms up to date.
func (m *Monitor) Check() {
	channels, certificates := m.InUse()
	found := status.Resources{Expiries: map[string]time.Time{}}

	fullest, cause := fullestDisk(m.Dirs)
	if cause == nil {
		found.DiskFree, found.DiskSize = fullest.free, fullest.size
		cause = fullest.fault(m.diskIsLow)
	}
	m.diskIsLow = cause != nil
	m.Alarms.Set(alarm.DiskSpace, "", cause)

	expiring := map[string]error{}
	for _, c := range certificates {
		first, err := m.files.firstToExpire(c)
		if err == nil {
			found.Expiries[c.Name] = first.NotAfter
			err = c.fault(first, time.Now())
		}
		expiring[c.Name] = err
	}
	m.Alarms.SetAll(alarm.Certificate, expiring)

	diverged := map[string]error{}
	for _, name := range channels {
		diverged[name] = cluster.Quarantined(m.SkippedDir, name)
	}
	m.Alarms.SetAll(alarm.Diverged, diverged)
	m.findings.Store(&found)
}
