package redislink

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/moray/internal/change"
)

func TestWhatACommandDoesToKeys(t *testing.T) {
	for command, want := range map[string]string{
		"SET a 1":                   "+0:a",
		"DEL a b":                   "-0:a -0:b",
		"MSETEX 2 a 1 b 2 EX 9":     "+0:a +0:b",
		"EVAL script 1 a argument":  "+0:a ?script ?1 ?a ?argument",
		"RENAME a b":                "+0:b -0:a",
		"MOVE a 3":                  "+3:a -0:a",
		"COPY a b DB 2":             "+2:b +0:a",
		"LMOVE a b LEFT LEFT":       "+0:b ?a",
		"HDEL a field":              "+0:a ?a",
		"FUNCTION flush":            "libraries",
		"FUNCTION RESTORE x FLUSH":  "libraries",
		"FUNCTION DELETE flush":     "",
		"FUNCTION RESTORE x APPEND": "",
	} {
		c := change.Command{Args: bytes.Fields([]byte(command))}
		var got []string
		Effects(c, func(db int, key []byte, exists bool) {
			got = append(got, fmt.Sprintf("%s%d:%s", map[bool]string{true: "+", false: "-"}[exists], db, key))
		})
		for _, key := range MayEmpty(c) {
			got = append(got, "?"+string(key))
		}
		if FlushesLibraries(c) {
			got = append(got, "libraries")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}
}
