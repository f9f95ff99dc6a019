package storage

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

// The history is one file of JSON lines. It outlives purged binlog files.
const historyName = "history"

// AddHistory appends value to the history with the next commit.
func (l *Log) AddHistory(value any) {
	l.w.try(func() error {
		line, err := json.Marshal(value)
		l.w.history.buf = append(append(l.w.history.buf, line...), '\n')
		return err
	})
}

// History lists what was committed by AddHistory, oldest first.
func History[T any](l *Log) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		size := l.current().head.History
		file, err := l.opts.FS.Open(l.indexPath(historyName))
		if err != nil {
			yield(none, err)
			return
		}
		defer file.Close()
		for lines := json.NewDecoder(io.NewSectionReader(file, 0, size)); ; {
			var value T
			if err := lines.Decode(&value); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(none, fmt.Errorf("%w: %s: %w", ErrCorrupt, l.indexPath(historyName), err))
				return
			}
			if !yield(value, nil) {
				return
			}
		}
	}
}
