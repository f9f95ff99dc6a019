package retention

import (
	"maps"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/storage"
)

// Reader is a dump or a mirror.
type Reader struct {
	// Name tells it from all others, to a person too.
	Name string
	// File is the one that it has reached, or empty if it needs them all.
	File string
}

// unknown stands for those that were reading when the server last stopped.
const unknown = ""

// readers remembers each for a while after it has left, since most come back.
type readers map[string]lastRead

type lastRead struct {
	file string
	at   time.Time
}

func (all readers) see(present []Reader, now time.Time, memory time.Duration) {
	maps.DeleteFunc(all, func(_ string, last lastRead) bool { return now.Sub(last.at) >= memory })
	for _, r := range present {
		all[r.Name] = lastRead{r.File, now}
	}
}

// slowest returns the index of the oldest file that any needs, and who that is. With none it is past the files.
func (all readers) slowest(files []storage.File) (needed int, who string) {
	needed = len(files)
	_, oldest, _ := binlog.SplitFileName(files[0].Name)
	for name, last := range all {
		at := 0
		if _, number, _ := binlog.SplitFileName(last.file); last.file != "" {
			at = number - oldest
		}
		// A dump reads a purged file to its end. If the next is gone too, the rest is of no use to it.
		if at < -1 {
			continue
		}
		if at = max(at, 0); at < needed || at == needed && name > who {
			needed, who = at, name
		}
	}
	return needed, who
}
