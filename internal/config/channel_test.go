package config

import (
	"slices"
	"strings"
	"testing"
)

func TestStandbysAndSemiSyncAreRefusedWhereTheyCannotWork(t *testing.T) {
	for want, change := range map[string]func(*Channel){
		"standbys: auto_position is off": func(c *Channel) { c.AutoPosition = false },
		"is listed twice":                func(c *Channel) { c.Standbys = append(c.Standbys, "DB2:3306") },
		"the channel's own host":         func(c *Channel) { c.Host, c.Standbys = "localhost", []string{"127.0.0.1:3306"} },
		"semi_sync: a channel that":      func(c *Channel) { c.Host, c.Standbys, c.BinlogDir, c.SemiSync = "", nil, "/x", true },
	} {
		c := DefaultChannel("a")
		c.Host, c.User, c.Standbys = "db1", "u", []string{"db2:3306"}
		change(&c)
		if err := c.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAtExchangesHostAndStandby(t *testing.T) {
	c := Channel{Host: "db1", Port: 1, Standbys: []string{"DB2:2", "[::1]:3"}}
	for address, want := range map[string][]string{
		"[::1]:3": {"[::1]:3", "db2:2", "db1:1"},
		"db2:2":   {"db2:2", "db1:1", "[::1]:3"},
		"db1:1":   {"db1:1", "db2:2", "[::1]:3"},
		"gone:4":  {"db1:1", "db2:2", "[::1]:3"},
	} {
		if got := c.At(address).Addresses(); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", address, got, want)
		}
	}
}
