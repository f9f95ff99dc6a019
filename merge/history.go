package merge

import (
	"fmt"
	"iter"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/storage"
)

// Merged is a sequence event with its place in the global log. The log's
// history holds one for each:
//
//	event | channel | UUID | tag | number | file | position | commit time | forced
type Merged struct {
	seqevent.Event
	Channel  string      `json:"channel"`
	GTID     binlog.GTID `json:"gtid"`
	File     string      `json:"file"`
	Position int64       `json:"position"`
	Time     time.Time   `json:"time"`
	// Forced marks an unlock that binweave wrote in place of the channel's node.
	Forced bool `json:"forced,omitempty"`
}

func (e *Merged) append(b []byte) []byte {
	b = append(varint.AppendBytes(e.AppendFields(b), e.Channel), e.GTID.UUID[:]...)
	b = varint.Append(varint.AppendBytes(b, e.GTID.Tag), e.GTID.Number)
	b = varint.Append(varint.Append(varint.AppendBytes(b, e.File), e.Position), e.Time.UnixMicro())
	if e.Forced {
		return append(b, 1)
	}
	return append(b, 0)
}

func parseMerged(b []byte) (e Merged, err error) {
	in := varint.Reader{Rest: b}
	e.Event, e.Channel = seqevent.ReadFields(&in), string(in.Bytes())
	copy(e.GTID.UUID[:], in.Fixed(uint64(len(e.GTID.UUID))))
	e.GTID.Tag, e.GTID.Number = string(in.Bytes()), in.Int()
	e.File, e.Position, e.Time, e.Forced = string(in.Bytes()), in.Int(), time.UnixMicro(in.Int()).UTC(), in.Uint() != 0
	if in.Short {
		return e, fmt.Errorf("%w: an entry of its history is cut short", storage.ErrCorrupt)
	}
	return e, nil
}

// History lists a log's sequence events, in merged order.
func History(log *storage.Log) iter.Seq2[Merged, error] {
	return func(yield func(Merged, error) bool) {
		for entry, err := range log.History() {
			var e Merged
			if err == nil {
				e, err = parseMerged(entry)
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}
