package status

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"
)

func TestJSONHasOnlyTheFieldsOfAChannel(t *testing.T) {
	text, err := json.Marshal(Part{Kind: KindChannel, Name: "east", State: Streaming, From: "db1:3306", Rows: 1, Node: Node{User: "repl"}})
	var fields map[string]any
	if err != nil || json.Unmarshal(text, &fields) != nil {
		t.Fatalf("%s, %v", text, err)
	}
	want := []string{"error", "lag_seconds", "merged", "name", "read", "relay_bytes", "source", "state", "transactions", "violations", "waiting_for"}
	if got := slices.Sorted(maps.Keys(fields)); !slices.Equal(got, want) || fields["source"] != "db1:3306" {
		t.Errorf("got %s, want the fields %v", text, want)
	}
}

func TestSeconds(t *testing.T) {
	if late, early := Seconds(1500999*time.Microsecond), Seconds(-time.Second); late != 1.5 || early != 0 {
		t.Errorf("got %v and %v, want 1.5 and 0", late, early)
	}
}
