package record

import (
	"encoding/json"
	"errors"

	"github.com/binweave/binweave/internal/varint"
	"github.com/binweave/binweave/relay"
	"github.com/binweave/binweave/seqevent"
)

// A Detail is stored as JSON. One that holds only sequence events can be as
// frequent as transactions, and is this mark and then the fields of each.
const onlyEvents = 0

func (d *Detail) encode() []byte {
	if len(d.Events) == 0 || d.Spool != (relay.Spool{}) || d.Violation+d.XID+d.File != "" || d.FileCreated != 0 || d.Prepared != nil || d.Origin != nil || d.Node != nil || d.Former != nil {
		text, _ := json.Marshal(d) // no field can fail
		return text
	}
	b := append(make([]byte, 0, 64), onlyEvents)
	for _, e := range d.Events {
		b = e.AppendFields(b)
	}
	return b
}

func (d *Detail) decode(b []byte) error {
	if b[0] != onlyEvents {
		return json.Unmarshal(b, d)
	}
	in := varint.Reader{Rest: b[1:]}
	for len(in.Rest) > 0 && !in.Short {
		d.Events = append(d.Events, seqevent.ReadFields(&in))
	}
	if in.Short {
		return errors.New("its sequence events are cut short")
	}
	return nil
}
