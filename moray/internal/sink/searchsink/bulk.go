package searchsink

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	bulkSize = 8 << 20
	maxID    = 512
	// Items that a busy server turns away are sent so often, after waits that double. Then the flow shows why, and starts over.
	bulkTries, firstWait = 7, 50 * time.Millisecond
)

// shape is how the rows of one version of a table become documents.
type shape struct {
	index string
	// owner is the table, as far as the template names it.
	owner  sqltext.Object
	namer  *rowformat.Namer
	object *rowformat.Object
}

// forbiddenInIndex is what an index's name cannot have. A comma or a star would name other indices.
const forbiddenInIndex = `\/*?"<>| ,#:`

func (t *target) index(table sqltext.Object) (string, error) {
	index := strings.ToLower(rowformat.Fill(t.cfg.Index, t.flow, table))
	if strings.ContainsAny(index, forbiddenInIndex) || strings.IndexAny(index, "-_+") == 0 || index == progressIndex {
		return "", serial.TargetFaultf(rowformat.Quote(table), "%q cannot be the name of its index; give the table another with rename", index)
	}
	return index, nil
}

func (t *target) shape(table *rowcodec.Table) (s *shape, err error) {
	name := table.Object()
	s = &shape{object: rowformat.NewObject(table), owner: rowformat.Shown(t.cfg.Index, name)}
	if s.index, err = t.index(name); err == nil {
		s.namer, err = rowformat.NewNamer("{"+config.BlankKey+"}", t.flow, table)
	}
	return s, err
}

// address is a document's.
type address struct {
	Index string `json:"_index"`
	ID    string `json:"_id"`
}

// item is the last that a request has to say of a document. Without a source it is deleted.
type item struct {
	address
	source []byte
	txn    binlog.GTID
	table  *rowcodec.Table
	// listed is set for a document that a search has found, with its routing. Its index is no alias.
	listed  bool
	routing string
}

// action is the line that begins an item in a request.
type action struct {
	address
	Routing      string `json:"routing,omitempty"`
	VersionType  string `json:"version_type"`
	Version      int64  `json:"version"`
	RequireAlias bool   `json:"require_alias,omitempty"`
}

// bulk gathers a request, in which each document comes once.
type bulk struct {
	*target
	names *serial.Names
	// id is that of the transaction whose rows are coming.
	id     binlog.GTID
	items  []item
	places map[address]int
	size   int
}

func (b *bulk) handler(ctx context.Context) rowformat.Handler {
	return rowformat.Handler{
		Row: func(c *change.Change) error {
			if err := b.row(c); err != nil || b.size < bulkSize {
				return err
			}
			return b.flush(ctx)
		},
		Empty: func(table sqltext.Object) error { return b.empty(ctx, table) },
	}
}

func (b *bulk) row(c *change.Change) error {
	s, err := b.shapes.Get(c.Table, b.shape)
	if err != nil {
		return err
	}
	if owner := b.names.Claim(s.index, s.owner); owner != s.owner {
		return serial.TargetFaultf(rowformat.Quote(c.Table.Object()), "it would share the index %s with %s; "+
			"give the table another name with rename", s.index, rowformat.Quote(owner))
	}
	old, id, err := s.namer.Both(c)
	if err == nil && old != nil {
		err = b.add(item{address: address{s.index, string(old)}, txn: b.id, table: c.Table})
	}
	if err != nil || c.After == nil {
		return err
	}
	source, err := s.object.Append(nil, c.After)
	if err != nil {
		return err
	}
	return b.add(item{address: address{s.index, string(id)}, source: source, txn: b.id, table: c.Table})
}

func (b *bulk) add(it item) error {
	if _, err := rowformat.AppendString(nil, []byte(it.ID)); err != nil || it.ID == "" || len(it.ID) > maxID {
		return rowformat.Refusef("a row's key, %.60q, is not the 1 to %d bytes of UTF-8 that a document's id must be; change it with a script", it.ID, maxID)
	}
	const overhead = 100
	b.size += overhead + len(it.ID) + len(it.source)
	if place, has := b.places[it.address]; has {
		b.items[place] = it
	} else {
		b.places[it.address], b.items = len(b.items), append(b.items, it)
	}
	return nil
}

func (b *bulk) flush(ctx context.Context) error {
	items := b.items
	b.items, b.places, b.size = nil, map[address]int{}, 0
	if len(items) == 0 {
		return nil
	}
	// A writer that comes after the check of the record finds these aliases, and removes them.
	aliases := map[string]string{}
	for _, it := range items {
		if _, known := aliases[it.Index]; !known && !it.listed {
			alias, err := b.sessionAlias(ctx, it.Index)
			if err != nil {
				return err
			}
			aliases[it.Index] = alias
		}
	}
	if err := b.mustOwn(ctx); err != nil {
		return err
	} else if err := b.storeNames(ctx, b.names); err != nil {
		return err
	} else if err := b.nextRequest(ctx); err != nil {
		return err
	}
	_, err := backoff.Retry(ctx, func() (_ struct{}, err error) {
		if items, err = b.send(ctx, items, aliases); len(items) == 0 {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pause.Backoff(firstWait, time.Hour)), backoff.WithMaxTries(bulkTries))
	return err
}

func isTransient(status int) bool { return status == http.StatusTooManyRequests || status >= 500 }

// appendItem sends a delete to the index itself. Its version keeps it from harming a later
// document, and the server would make an index of an alias that is gone.
func (b *bulk) appendItem(body []byte, it item, alias string) []byte {
	op, line := "delete", action{address: it.address, Routing: it.routing, VersionType: "external_gte", Version: b.version()}
	if it.source != nil {
		op, line.Index, line.RequireAlias = "index", alias, true
	}
	text, _ := json.Marshal(line) // no field can fail
	body = fmt.Appendf(body, "{%q:%s}\n", op, text)
	if it.source != nil {
		body = append(append(body, it.source...), '\n')
	}
	return body
}

// send returns the items that may be taken later, with the reason why they were not now.
func (b *bulk) send(ctx context.Context, items []item, aliases map[string]string) (again []item, _ error) {
	var body []byte
	for _, it := range items {
		body = b.appendItem(body, it, aliases[it.Index])
	}
	var answer struct{ Items []map[string]*statusError }
	err := b.client.call(ctx, http.MethodPost, "/_bulk?filter_path=items.*.status,items.*.error", body, &answer)
	switch tooLarge := hasStatus(err, http.StatusRequestEntityTooLarge); {
	case hasStatus(err, http.StatusTooManyRequests):
		return items, err
	case tooLarge && len(items) > 1:
		return b.sendHalves(ctx, items, aliases)
	case tooLarge:
		return nil, change.Skippable(change.Haltf(items[0].txn, items[0].table.String(), "document %.80q of index %s: %w; raise http.max_content_length there, "+
			"leave the large columns out with skip_columns", items[0].ID, items[0].Index, err))
	case err != nil:
		return nil, err
	case len(answer.Items) != len(items):
		return nil, fmt.Errorf("the server answers for %d documents out of %d", len(answer.Items), len(items))
	}
	for i, it := range items {
		switch result := cmp.Or(answer.Items[i]["index"], answer.Items[i]["delete"], &statusError{}); {
		case result.Status/100 == 2, result.Status == http.StatusNotFound && it.source == nil:
		case isTransient(result.Status):
			again, err = append(again, it), result
		default:
			return nil, b.refusal(ctx, it, result)
		}
	}
	return again, err
}

func (b *bulk) sendHalves(ctx context.Context, items []item, aliases map[string]string) (again []item, _ error) {
	half := len(items) / 2
	again, err := b.send(ctx, items[:half], aliases)
	if len(again) > 0 {
		return slices.Concat(again, items[half:]), err
	} else if err != nil {
		return nil, err
	}
	return b.send(ctx, items[half:], aliases)
}

// A document is the cause of a refusal that has one of these in its type, and none of indexFaults in its reason.
var (
	documentFaults = []string{"parsing", "mapper", "mapping", "illegal_argument", "version_conflict"}
	indexFaults    = []string{"pipeline with id", "no write index", "Limit of total fields"}
)

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// refusal explains why the server has not taken an item.
func (b *bulk) refusal(ctx context.Context, it item, result *statusError) error {
	if err := b.mustOwn(ctx); err != nil {
		return err
	} else if cause := result.Cause; cause == nil || !containsAny(cause.Type, documentFaults) || containsAny(cause.String(), indexFaults) {
		return indexFault(it.Index, result)
	}
	return change.Skippable(change.Haltf(it.txn, it.table.String(), "document %.80q of index %s: %w; correct the index's mapping, change the value with a script", it.ID, it.Index, result))
}
