package record

import (
	"reflect"
	"testing"

	"github.com/binweave/binweave/seqevent"
)

// Each field in turn stands beside the events, so that a new one cannot be lost by the short form.
func TestDetailsComeBackWhole(t *testing.T) {
	events := []seqevent.Event{
		{Seq: 1<<64 - 1, Action: seqevent.Lock, Unit: seqevent.Unit{DB: "店", Table: "t"}, After: 7, Note: "a\x00b"},
		{Seq: 2, Action: seqevent.Unlock, Unit: seqevent.Unit{DB: "{"}},
	}
	for i := range reflect.TypeFor[Detail]().NumField() {
		want := Detail{Events: events}
		switch field := reflect.ValueOf(&want).Elem().Field(i); field.Kind() {
		case reflect.String:
			field.SetString("x")
		case reflect.Uint32:
			field.SetUint(1)
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		case reflect.Struct:
			field.Field(0).SetUint(1)
		case reflect.Slice:
			if b := want.encode(); new(Detail).decode(b[:len(b)-1]) == nil {
				t.Error("a detail that is cut short passes")
			}
		default:
			t.Fatalf("give field %d a value", i)
		}
		var got Detail
		if err := got.decode(want.encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}
