package storage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A shipment brings a copy of the log up to its source's latest commit:
//
//	a frame of JSON, the manifest | for each file: binlog, marks, origins | history | one byte
//
// The last byte says that the source has not changed under the bytes before it.
const shipmentEnd = 'z'

// Want is where a copy of the log stands.
type Want struct {
	Version int `json:"version"`
	// Commit is its last one, of Term, and Published the last that it shows.
	Term      string `json:"term"`
	Commit    int64  `json:"commit"`
	Published int64  `json:"published"`
	// File is the newest that it has begun. The lengths of that and of the history follow.
	File    int   `json:"file"`
	Binlog  int64 `json:"binlog"`
	Marks   int64 `json:"marks"`
	Origins int64 `json:"origins"`
	History int64 `json:"history"`
	// Staged is set if it has more than Commit covers, from a shipment of that term which broke off.
	Staged string `json:"staged,omitempty"`
	// Archive is set if it can read the source's archive.
	Archive bool `json:"archive,omitempty"`
}

type span struct{ From, To int64 }

// piece is what a copy lacks of one file. Closed is nil for the newest.
type piece struct {
	Number                 int
	Closed                 *File
	Binlog, Marks, Origins span
}

type manifest struct {
	// Diverged and Restart refuse the copy's commit, or what it has staged.
	Diverged, Restart bool
	// Terms and Last are the source's history, for a copy that has diverged.
	Terms []term
	Last  int64
	// Term is the source's latest. Commit is 0 if the copy has all of it.
	Term              string
	Commit, Published int64
	// Final is the first file that may still change.
	Final   int
	Pieces  []piece
	History span
	// Changes is a commit record's payload. If Whole, it is all the shared state.
	Changes []byte
	Whole   bool
	// Purged, for a new copy, is what lies before its first file.
	Purged []byte
}

// Check returns ErrDiverged unless this log has gone through a copy's last commit.
func (l *Log) Check(want Want) error {
	if want.Version != formatVersion {
		return fmt.Errorf("the copy has format version %d, and the source %d; run the same binweave on both", want.Version, formatVersion)
	}
	j := l.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	return follows(j.state.terms(), j.number, want)
}

// AwaitChange returns once a shipment would tell a copy anything, or ctx ends.
func (l *Log) AwaitChange(ctx context.Context, want Want) {
	for {
		l.mu.RLock()
		stepped, published := l.stepped, l.view.head.Commit
		l.mu.RUnlock()
		if published > want.Published || l.Commits() != want.Commit {
			return
		}
		select {
		case <-stepped:
		case <-ctx.Done():
			return
		}
	}
}

// Commits counts the durable commits. The last may be unconfirmed.
func (l *Log) Commits() int64 {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	return l.journal.number
}

// Ship writes what a copy lacks, for its Receive.
func (l *Log) Ship(out io.Writer, want Want) error {
	if err := l.Check(want); err != nil && !errors.Is(err, ErrDiverged) {
		return err
	}
	reopened := l.reopened.Load()
	m, err := l.plan(want)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(m) // no field can fail
	frame := append(openFrame(nil), text...)
	sealFrame(frame, unsalted)
	if _, err := out.Write(frame); err != nil {
		return err
	}
	send := func(number int, suffix string, s span) {
		if err == nil && s.From < s.To {
			err = l.copyPart(out, number, suffix, s)
		}
	}
	for _, p := range m.Pieces {
		send(p.Number, "", p.Binlog)
		send(p.Number, marksSuffix, p.Marks)
		send(p.Number, originsSuffix, p.Origins)
	}
	send(0, historyName, m.History)
	if err != nil {
		return err
	}
	if reopened%2 != 0 || l.reopened.Load() != reopened {
		return errors.New("the source was reopening its log")
	}
	_, err = out.Write([]byte{shipmentEnd})
	return err
}

func (l *Log) copyPart(out io.Writer, number int, suffix string, s span) error {
	part, err := l.openPart(number, suffix)
	if err != nil {
		return err
	}
	defer part.Close()
	_, err = io.CopyN(out, io.NewSectionReader(part, s.From, s.To-s.From), s.To-s.From)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: %s is shorter than was committed; restore it from a copy", ErrCorrupt, l.partPath(number, suffix))
	}
	return err
}

func (l *Log) plan(want Want) (m manifest, err error) {
	v := l.current() // before the state, which is then no older
	h, closed, err := l.fillManifest(&m, v, want)
	if err != nil || m.Commit == 0 {
		return m, err
	}
	first := h.Number - len(closed)
	if want.File > first {
		closed, first = closed[want.File-first:], want.File
	}
	// A new copy takes no file out of the archive. It refers to them, or goes without.
	local := first + slices.IndexFunc(append(slices.Clip(closed), File{}), func(f File) bool { return !f.Evicted })
	switch {
	case want.File == 0:
		if !want.Archive {
			closed, first = closed[local-first:], local
		}
		if first > 1 {
			mark, err := l.firstMark(view{}, first)
			if err != nil {
				return m, err
			}
			m.Purged = mark.Executed.Encode(nil)
		}
	case want.File < first:
		return m, fmt.Errorf("the source has purged %s, which the mirror still needs; stop the mirror, move its binlog and index folders away, and it copies the log anew", fileName(want.File))
	}
	for i := range len(closed) + 1 {
		p := piece{Number: first + i, Binlog: span{To: h.Size}, Marks: span{To: h.Marks}, Origins: span{To: h.Origins}}
		if i < len(closed) {
			if p, err = l.closedPiece(closed[i], want.File == 0 && p.Number < local); err != nil {
				return m, err
			}
		}
		if p.Number == want.File {
			p.Binlog.From, p.Marks.From, p.Origins.From = want.Binlog, want.Marks, want.Origins
		}
		m.Pieces = append(m.Pieces, p)
	}
	m.History = span{want.History, h.History}
	return m, nil
}

// fillManifest fills in all that must be read from the state at one moment. It
// returns the head, and the closed files that the copy may lack.
func (l *Log) fillManifest(m *manifest, v view, want Want) (h head, closed []File, err error) {
	j := l.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	terms := j.state.terms()
	m.Diverged = follows(terms, j.number, want) != nil
	if m.Diverged || len(terms) == 0 {
		m.Terms, m.Last = terms, j.number
		return h, nil, nil
	}
	m.Term, m.Published, m.Final = terms[len(terms)-1].ID, v.head.Commit, v.head.Number
	m.Restart = want.Staged != "" && want.Staged != m.Term
	if m.Restart || want.Commit == j.number {
		return h, nil, nil
	}
	m.Commit = j.number
	m.Changes, m.Whole = j.since(want.Commit)
	err = json.Unmarshal(j.state[keyHead], &h)
	for n := h.Number - 1; err == nil && n >= want.File && j.state[keyFile+fileName(n)] != nil; n-- {
		closed = append(closed, File{})
		err = json.Unmarshal(j.state[keyFile+fileName(n)], &closed[len(closed)-1])
	}
	slices.Reverse(closed)
	return h, closed, err
}

func (l *Log) closedPiece(f File, byReference bool) (p piece, err error) {
	p = piece{Number: fileNumber(f.Name), Closed: &f}
	if p.Marks.To, err = l.partSize(p.Number, marksSuffix); err != nil || byReference {
		return p, err
	}
	f.Archived, f.Evicted, p.Binlog.To = "", false, f.Size
	p.Origins.To, err = l.partSize(p.Number, originsSuffix)
	return p, err
}

func (l *Log) partSize(number int, suffix string) (int64, error) {
	part, err := l.openPart(number, suffix)
	if err != nil {
		return 0, err
	}
	defer part.Close()
	return part.Size()
}
