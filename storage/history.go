package storage

import "iter"

// The history is one file with a frame per entry. It outlives purged binlog files.
const historyName = "history"

// AddHistory appends an entry to the history with the next commit.
func (l *Log) AddHistory(entry []byte) {
	f := &l.w.history
	start := len(f.buf)
	f.buf = append(openFrame(f.buf), entry...)
	sealFrame(f.buf[start:], unsalted)
}

// History lists what was committed by AddHistory, oldest first. Each entry is valid until the next.
func (l *Log) History() iter.Seq2[[]byte, error] {
	return l.frames(index{name: historyName, size: l.current().head.History}, 0)
}

// HistorySize changes whenever History does.
func (l *Log) HistorySize() int64 { return l.current().head.History }
