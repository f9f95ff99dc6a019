package storage

import (
	"encoding/json"
	"fmt"
	"iter"
)

// The history is one file with a frame of JSON per value. It outlives purged binlog files.
const historyName = "history"

// AddHistory appends value to the history with the next commit.
func (l *Log) AddHistory(value any) {
	l.w.try(func() error {
		text, err := json.Marshal(value)
		frame := append(openFrame(nil), text...)
		sealFrame(frame, unsalted)
		l.w.history.buf = append(l.w.history.buf, frame...)
		return err
	})
}

// History lists what was committed by AddHistory, oldest first.
func History[T any](l *Log) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for text, err := range l.frames(index{name: historyName, size: l.current().head.History}, 0) {
			var value T
			if err == nil {
				if err = json.Unmarshal(text, &value); err != nil {
					err = fmt.Errorf("%w: %s: %w", ErrCorrupt, l.indexPath(historyName), err)
				}
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}
