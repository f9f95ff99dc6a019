package searchsink

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// A server forgets a deleted document's version after index.gc_deletes, so a version alone cannot
// keep a delayed request from bringing the document back. Each session therefore writes documents
// through a hidden alias of its own, which the server may not make an index of, and removes the
// aliases of earlier sessions first. A request whose answer does not come ends its session.

// aliasSettings is what an index has for one of its aliases.
type aliasSettings struct {
	IsWriteIndex *bool  `json:"is_write_index"`
	IndexRouting string `json:"index_routing"`
}

// aliases has those of each index that a name stands for.
type aliases map[string]struct{ Aliases map[string]aliasSettings }

// writeIndex returns the index that gets the documents which are sent to a name.
func (a aliases) writeIndex(name string) (string, error) {
	for index, has := range a {
		if marked := has.Aliases[name].IsWriteIndex; marked == nil && len(a) == 1 || marked != nil && *marked {
			return index, nil
		}
	}
	return "", serial.TargetFaultf("", "the alias %s has no index to write to; set is_write_index for one", name)
}

// resolve makes an index of a name that stands for none.
func (t *target) resolve(ctx context.Context, name string) (found aliases, _ error) {
	path := "/" + url.PathEscape(name)
	err := t.client.call(ctx, http.MethodGet, path+"/_alias", nil, &found)
	if !hasStatus(err, http.StatusNotFound) {
		return found, err
	}
	err = t.client.call(ctx, http.MethodPut, path, nil, nil)
	if err != nil && !hasCause(err, "resource_already_exists_exception") {
		return nil, err
	}
	err = t.client.call(ctx, http.MethodGet, path+"/_alias", nil, &found)
	return found, err
}

// sessionAlias returns the alias through which this session writes an index, once no earlier session can.
// If the name is itself an alias, it is resolved each time, since it may be moved to another index.
func (t *target) sessionAlias(ctx context.Context, name string) (string, error) {
	if alias, known := t.aliases[name]; known {
		return alias, nil
	}
	found, err := t.resolve(ctx, name)
	if err != nil {
		return "", indexFault(name, err)
	}
	index, err := found.writeIndex(name)
	if err != nil {
		return "", err
	}
	prefix, present := fmt.Sprintf("moray-%016x-", xxhash.Sum64String(t.flow+" "+index)), found[index].Aliases
	alias := prefix + strconv.FormatInt(t.session, 10)
	if _, made := present[alias]; !made {
		add := map[string]any{"index": index, "alias": alias, "is_hidden": true}
		if routing := present[name].IndexRouting; routing != "" {
			add["index_routing"] = routing
		}
		actions := []map[string]any{{"add": add}}
		for other := range present {
			digits, ours := strings.CutPrefix(other, prefix)
			if session, _ := strconv.ParseInt(digits, 10, 64); ours && session < t.session {
				actions = append(actions, map[string]any{"remove": map[string]any{"index": index, "alias": other}})
			}
		}
		if err := t.changeAliases(ctx, actions); err != nil {
			return "", indexFault(name, err)
		}
	}
	if index == name {
		t.aliases[name] = alias
	}
	return alias, nil
}

func (t *target) changeAliases(ctx context.Context, actions []map[string]any) error {
	var answer struct{ Acknowledged bool }
	if err := t.client.call(ctx, http.MethodPost, "/_aliases", map[string]any{"actions": actions}, &answer); err != nil {
		return err
	} else if !answer.Acknowledged {
		return errors.New("not all nodes have confirmed a change of aliases")
	}
	return nil
}

// indexFault makes a halt of an error that any document of an index would meet.
func indexFault(index string, err error) error {
	switch {
	case hasCause(err, "security_exception"):
		return serial.TargetFaultf("", "index %s: %w; the account needs to read, write and manage it, and the names that begin with moray-", index, err)
	case hasStatus(err, http.StatusBadRequest), hasStatus(err, http.StatusForbidden):
		return serial.TargetFaultf("", "index %s: %w; fix that there", index, err)
	}
	return fmt.Errorf("index %s: %w", index, err)
}
