package main

import (
	"os"
	"sync"
	"time"

	"github.com/jedib0t/go-pretty/v6/progress"
	"golang.org/x/term"
)

// barDelay is how long work goes on before it counts as long.
const barDelay = 500 * time.Millisecond

// bar shows the progress of long work on standard error, if that is a terminal.
type bar struct {
	tracker  progress.Tracker
	due      time.Time
	shown    bool
	renderer sync.WaitGroup
}

func newBar(message string, units progress.Units) *bar {
	return &bar{tracker: progress.Tracker{Message: message, Units: units, DeferStart: true}, due: time.Now().Add(barDelay)}
}

func (b *bar) update(done, total int64) {
	b.tracker.UpdateTotal(total + 1) // it is done only when finish says so
	b.tracker.SetValue(done)
	if b.shown || time.Now().Before(b.due) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	b.shown = true
	w := progress.NewWriter()
	w.SetOutputWriter(os.Stderr)
	w.SetAutoStop(true)
	w.SetTrackerLength(30)
	w.SetTrackerPosition(progress.PositionRight)
	w.SetUpdateFrequency(100 * time.Millisecond)
	w.Style().Visibility.ETA, w.Style().Visibility.Speed = true, true
	w.Style().Options.TimeInProgressPrecision, w.Style().Options.TimeDonePrecision = time.Second, time.Second/10
	w.AppendTracker(&b.tracker)
	b.renderer.Go(w.Render)
}

func (b *bar) finish(err error) {
	if err != nil {
		b.tracker.MarkAsErrored()
	} else {
		b.tracker.MarkAsDone()
	}
	b.renderer.Wait()
}
