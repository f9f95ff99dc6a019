package storage

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// Keys of the journal's state.
const (
	keyHead     = "head"     // JSON
	keyExecuted = "executed" // an encoded GTID set, like the next two
	keyBaseline = "baseline"
	keyPurged   = "purged"
	keyTerms    = "terms"  // JSON
	keyUndo     = "undo"   // the changes that take back the last commit, if that awaited confirmation
	keyFile     = "file/"  // and a closed file's name; JSON
	keySaved    = "saved/" // and the key given to Put
)

// head is where the log ends.
type head struct {
	// Commit numbers the commits that have moved it, in every copy alike.
	Commit   int64 `json:"commit"`
	Number   int   `json:"number"`
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
	// Count numbers the transactions of all files; Base is its value when this file began.
	Count int64 `json:"count"`
	Base  int64 `json:"base"`
	// Latest is the highest commit time so far, in microseconds.
	Latest int64 `json:"latest"`
	// The lengths of the index files that still grow.
	Marks   int64 `json:"marks"`
	Origins int64 `json:"origins"`
	History int64 `json:"history"`

	file string
}

func (h *head) position() binlog.Position { return binlog.Position{File: h.file, Offset: h.Size} }

// view decodes what storage itself keeps in the state.
func (s state) view() (view, error) {
	v := view{changed: make(chan struct{})}
	var failed error
	set := func(key string) *binlog.GTIDSet {
		if s[key] == nil {
			return &binlog.GTIDSet{}
		}
		decoded, err := binlog.DecodeGTIDSet(s[key])
		if err != nil {
			failed = err
			return &binlog.GTIDSet{}
		}
		return decoded
	}
	v.executed, v.baseline, v.purged = set(keyExecuted).Encode(nil), set(keyBaseline), set(keyPurged)
	for key, value := range s {
		var err error
		if key == keyHead {
			err = json.Unmarshal(value, &v.head)
			v.head.file = fileName(v.head.Number)
		} else if key == keyTerms {
			err = json.Unmarshal(value, &[]term{})
		} else if strings.HasPrefix(key, keyFile) {
			v.closed = append(v.closed, File{})
			err = json.Unmarshal(value, &v.closed[len(v.closed)-1])
		}
		if err != nil {
			failed = err
		}
	}
	if failed != nil {
		return v, fmt.Errorf("%w: its commit record: %w", ErrCorrupt, failed)
	}
	slices.SortFunc(v.closed, func(a, b File) int { return fileNumber(a.Name) - fileNumber(b.Name) })
	return v, nil
}

// Put saves value, as JSON, with the next commit. A nil value deletes the key.
func (l *Log) Put(key string, value any) {
	if value == nil {
		l.w.record.add(opDelete, keySaved+key, nil)
	} else {
		l.w.record.addJSON(keySaved+key, value)
	}
}

func (r *record) addJSON(key string, value any) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // the saved types are our own
	}
	r.add(opPut, key, text)
}

// Saved returns the committed values of Put whose keys start with prefix, by
// the rest of their key.
func Saved[T any](l *Log, prefix string) (map[string]T, error) {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	return savedIn[T](l.journal.state, prefix)
}

// Confirmed is Saved without the last commit, if that may yet be undone.
func Confirmed[T any](l *Log, prefix string) (map[string]T, error) {
	l.journal.mu.Lock()
	defer l.journal.mu.Unlock()
	return savedIn[T](l.journal.state.confirmed(), prefix)
}

func savedIn[T any](s state, prefix string) (map[string]T, error) {
	out := map[string]T{}
	for key, text := range s {
		name, ok := strings.CutPrefix(key, keySaved+prefix)
		if !ok {
			continue
		}
		var value T
		if err := json.Unmarshal(text, &value); err != nil {
			return nil, fmt.Errorf("%w: saved state %q: %w", ErrCorrupt, key, err)
		}
		out[name] = value
	}
	return out, nil
}
