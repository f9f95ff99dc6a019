package redissink

import (
	"bytes"
	"context"
	"regexp"

	"github.com/redis/go-redis/v9"

	"github.com/binweave/binweave/moray/internal/change"
)

// libraryField is in the progress hash for each function library that the flow has loaded.
func libraryField(name string) string { return "library:" + name }

var libraryName = regexp.MustCompile(`^#![^\n]*\s(?i:name)=["']?(\w+)`)

// noteLibrary follows a FUNCTION command that the script has just got.
func (t *target) noteLibrary(c change.Command) {
	if len(c.Args) < 3 {
		return
	}
	last := c.Args[len(c.Args)-1]
	if bytes.EqualFold(c.Args[1], []byte("DELETE")) {
		t.script.addOwn(0, "HDEL", t.key, libraryField(string(last)))
	} else if m := libraryName.FindSubmatch(last); m != nil {
		t.script.addOwn(0, "HSET", t.key, libraryField(string(m[1])), "1")
	}
}

// flushLibraries adds a command that removes every library, unless the target has one that the flow has not loaded.
func (t *target) flushLibraries(ctx context.Context, txn *change.Txn, c change.Command) error {
	libraries, err := t.client.FunctionList(ctx, redis.FunctionListQuery{}).Result()
	if err != nil {
		return err
	}
	for _, library := range libraries {
		loaded, err := t.fields(ctx, libraryField(library.Name))
		if err != nil {
			return err
		} else if loaded[0] == "" {
			return change.Haltf(txn.ID, "", "FUNCTION %s would remove the target's library %s, which the flow is not known to have loaded; "+
				"remove that library there if it is the source's; otherwise do the same to the source's libraries by hand, and `binweave moray skip` it", c.Args[1], library.Name)
		}
	}
	t.script.add(c.DB, c.Args...)
	for _, library := range libraries {
		t.script.addOwn(0, "HDEL", t.key, libraryField(library.Name))
	}
	return nil
}
