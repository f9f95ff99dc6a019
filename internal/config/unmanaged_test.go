package config

import "testing"

func TestUnmanagedNamesDatabases(t *testing.T) {
	c := Config{Unmanaged: []string{"percona", "tmp_*", `v1\.?`}}
	for db, want := range map[string]bool{"percona": true, "Percona": false, "tmp_a": true, "tmpxa": false, "v1.2": true, "moray": true, "shop": false} {
		if got := c.IsUnmanaged(db, false); got != want {
			t.Errorf("%s: got %v", db, got)
		}
	}
	if !(&Config{}).IsUnmanaged("percona", false) {
		t.Error("percona has to be listed")
	}
	if !c.IsUnmanaged("Percona", true) {
		t.Error("letter case counts on nodes that ignore it")
	}
	for text, want := range map[string]bool{"percona": true, `v1\.2`: true, "percona.*": false, `tmp\`: false} {
		if got := databasePattern.MatchString(text); got != want {
			t.Errorf("the pattern %s is accepted: %v", text, got)
		}
	}
}
