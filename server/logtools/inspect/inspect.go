// Package inspect answers questions about a global log, served or not.
package inspect

import (
	"context"
	"time"

	"github.com/binweave/binweave/internal/control"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/storage"
)

// The commands.
var (
	Files        = control.Command[control.None, File]{Name: "files"}
	Transactions = control.Command[Range, Transaction]{Name: "transactions"}
	Locate       = control.Command[Target, Transaction]{Name: "locate"}
	Sequence     = control.Command[control.None, merge.Merged]{Name: "sequence"}
)

// File is one file of the log.
type File struct {
	File     string    `json:"file"`
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`
	// Location is disk, archive or both. Object is its key in the archive's bucket.
	Location string `json:"location"`
	Object   string `json:"object,omitempty"`
}

func describeFile(f storage.File) File {
	location := "disk"
	if f.Evicted {
		location = "archive"
	} else if f.Archived != "" {
		location = "both"
	}
	return File{f.Name, f.Size, f.Modified, location, f.Archived}
}

// Range is the transactions from a target on, or from the oldest; a Limit of 0 is none.
type Range struct {
	From  *Target `json:"from,omitempty"`
	Limit int     `json:"limit,omitempty"`
}

// Handle adds the commands to m.
func Handle(m control.Mux, log *storage.Log) {
	Files.HandleAll(m, func(context.Context, control.None) (files []File, _ error) {
		for _, f := range log.Files() {
			files = append(files, describeFile(f))
		}
		return files, nil
	})
	Locate.HandleOne(m, func(ctx context.Context, t Target) (Transaction, error) {
		entry, err := Find(ctx, log, t)
		if err != nil {
			return Transaction{}, err
		}
		return Describe(log, entry)
	})
	Transactions.Handle(m, func(ctx context.Context, want Range, emit func(Transaction) error) error {
		return list(ctx, log, want, emit)
	})
	Sequence.Handle(m, func(_ context.Context, _ control.None, emit func(merge.Merged) error) error {
		for event, err := range merge.History(log) {
			if err == nil {
				err = emit(event)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func list(ctx context.Context, log *storage.Log, want Range, emit func(Transaction) error) (err error) {
	r := NewEventReader(log, false)
	defer r.Close()
	var first storage.Entry
	if want.From != nil {
		if first, err = Find(ctx, log, *want.From); err != nil {
			return err
		}
	}
	count := 0
	for entry, err := range log.Entries(storage.NearPosition(first.Start)) {
		if err != nil {
			return err
		} else if entry.Start.Compare(first.Start) < 0 {
			continue
		}
		t, err := r.describe(entry)
		if err != nil {
			return err
		}
		count++
		if err := emit(t); err != nil || count == want.Limit {
			return err
		}
	}
	return nil
}
