package sqlsink

import (
	"errors"
	"reflect"
	"testing"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/moray/internal/sqldb"
)

func TestValuesBecomeParameters(t *testing.T) {
	from := &rowcodec.Table{Key: []int{0}, Columns: []rowcodec.Column{
		{Name: "at", Type: rowcodec.DateTime, Scale: 6}, {Name: "seen", Type: rowcodec.DateTime, Scale: 6}, {Name: "raw", Type: rowcodec.Blob, Charset: rowcodec.Binary},
	}}
	// The target's times have whole seconds.
	p := &plan{from: from, to: &sqldb.Table{Table: *from, Details: make([]sqldb.Detail, 3)}, sources: []int{0, 1, 2}, targets: []int{0, 1, 2}}
	p.shape = sqldb.Shape{Key: []int{0}, Types: []*rowcodec.Column{&from.Columns[0], &from.Columns[1], &from.Columns[2]}}
	const whole, fraction = "2026-01-01 00:00:01", "2026-01-01 00:00:01.5"
	for _, c := range []struct {
		row   [3]string
		whole bool
		want  []any
		err   error
	}{
		{[3]string{whole, whole, "\x00"}, true, []any{whole, whole, []byte{0}}, nil},
		{[3]string{whole, fraction, "\x00"}, true, nil, errValueRounded},
		{[3]string{whole, "0000-00-00 00:00:00", ""}, true, []any{whole, nil, ""}, nil},
		{[3]string{whole, fraction, "x"}, false, []any{whole, nil, nil}, nil},
		{[3]string{fraction, whole, "x"}, true, nil, errKeyRounded},
	} {
		var row rowcodec.Row
		for _, text := range c.row {
			row = append(row, rowcodec.Value{Kind: rowcodec.Text, Bytes: []byte(text)})
		}
		if got, _, err := p.values(row, c.whole); !errors.Is(err, c.err) || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q gives %q and %v, want %q and %v", c.row, got, err, c.want, c.err)
		}
	}
}
