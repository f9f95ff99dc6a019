package searchsink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/ddl"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/sink/plain"
)

const (
	bulkSize = 8 << 20
	maxID    = 512
	// Items that a busy server turns away are sent again after waits that double up to the last. Then the flow shows why, and starts over.
	firstWait, lastWait = 50 * time.Millisecond, 2 * time.Second
	emptyPatience       = time.Hour
)

// shape is how the rows of one version of a table become documents.
type shape struct {
	index  string
	namer  *plain.Namer
	object *plain.Object
}

func (t *target) ownsIndex() bool {
	return t.cfg.Index.Has(config.BlankDB) && t.cfg.Index.Has(config.BlankTable)
}

// unfit is what an index's name cannot have. A comma or a star would name other indices.
const unfit = `\/*?"<>| ,#:`

func (t *target) index(table ddl.Object) (string, error) {
	index := strings.ToLower(plain.Fill(t.cfg.Index, t.flow, table))
	if strings.ContainsAny(index, unfit) || strings.IndexAny(index, "-_+") == 0 {
		return "", plain.Refusef("%q cannot be the name of an index; give the table another with rename", index)
	} else if owner := cmp.Or(t.owners[index], table.String()); t.ownsIndex() && owner != table.String() {
		return "", plain.Refusef("it would share the index %s with %s; give one of them another name with rename", index, owner)
	}
	t.owners[index] = table.String()
	return index, nil
}

func (t *target) shape(table *change.Table) (s *shape, err error) {
	s = &shape{object: plain.NewObject(table)}
	if s.index, err = t.index(ddl.Object{DB: table.DB, Table: table.Name}); err == nil {
		s.namer, err = plain.NewNamer("{"+config.BlankKey+"}", t.flow, table)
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
	table  *change.Table
}

// bulk gathers a request, in which each document comes once.
type bulk struct {
	*target
	// id is that of the transaction whose rows are coming.
	id     binlog.GTID
	items  []item
	places map[address]int
	size   int
}

func (b *bulk) handler(ctx context.Context) plain.Handler {
	return plain.Handler{
		Row: func(c *change.Change) error {
			if err := b.row(c); err != nil || b.size < bulkSize {
				return err
			}
			return b.flush(ctx)
		},
		Empty: func(table ddl.Object) error { return b.empty(ctx, table) },
	}
}

func (b *bulk) row(c *change.Change) error {
	s, err := b.shapes.Get(c.Table, b.shape)
	if err != nil {
		return err
	}
	old, id, err := s.namer.Both(c)
	if err == nil && old != nil {
		err = b.add(item{address{s.index, string(old)}, nil, b.id, c.Table})
	}
	if err != nil || c.After == nil {
		return err
	}
	source, err := s.object.Append(nil, c.After)
	if err != nil {
		return err
	}
	return b.add(item{address{s.index, string(id)}, source, b.id, c.Table})
}

func (b *bulk) add(it item) error {
	if _, err := plain.AppendString(nil, []byte(it.ID)); err != nil || it.ID == "" || len(it.ID) > maxID {
		return plain.Refusef("a row's key, %.60q, is not the 1 to %d bytes of UTF-8 that a document's id must be; change it with a script", it.ID, maxID)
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
	if b.items, b.places, b.size = nil, map[address]int{}, 0; len(items) == 0 {
		return nil
	} else if err := b.mustOwn(ctx); err != nil {
		return err
	} else if b.requests++; b.requests == 1<<requestBits {
		return errors.New("this session's versions are used up")
	}
	for wait := firstWait; ; wait *= 2 {
		var err error
		if items, err = b.send(ctx, items); len(items) == 0 || wait > lastWait {
			return err
		} else if !pause.For(ctx, wait) {
			return ctx.Err()
		}
	}
}

func passes(status int) bool { return status == http.StatusTooManyRequests || status >= 500 }

// send returns the items that may be taken later, with the reason why they were not now.
func (b *bulk) send(ctx context.Context, items []item) (again []item, _ error) {
	var body []byte
	for _, it := range items {
		where, _ := json.Marshal(it.address) // strings cannot fail
		op := "index"
		if it.source == nil {
			op = "delete"
		}
		body = fmt.Appendf(body, `{%q:%s,"version_type":"external_gte","version":%d}}`+"\n", op, where[:len(where)-1], b.epoch<<requestBits|b.requests)
		if it.source != nil {
			body = append(append(body, it.source...), '\n')
		}
	}
	var answer struct{ Items []map[string]*statusError }
	err := b.client.call(ctx, patience, http.MethodPost, "/_bulk?filter_path=items.*.status,items.*.error", body, &answer)
	switch {
	case hasStatus(err, http.StatusTooManyRequests):
		return items, err
	case hasStatus(err, http.StatusRequestEntityTooLarge):
		return nil, change.Haltf(binlog.GTID{}, "", "%w; raise http.max_content_length there, or leave the large columns out with skip_columns", err)
	case err != nil:
		return nil, err
	case len(answer.Items) != len(items):
		return nil, fmt.Errorf("the server answers for %d documents out of %d", len(answer.Items), len(items))
	}
	for i, it := range items {
		switch result := cmp.Or(answer.Items[i]["index"], answer.Items[i]["delete"], &statusError{}); {
		case result.Status/100 == 2, result.Status == http.StatusNotFound && it.source == nil:
		case passes(result.Status):
			again, err = append(again, it), result
		default:
			return nil, cmp.Or(b.mustOwn(ctx), change.Haltf(it.txn, it.table.String(), "document %.80q of index %s: %w; "+
				"mend the index's mapping, change the value with a script"+change.OrSkip, it.ID, it.Index, result))
		}
	}
	return again, err
}

// empty deletes a table's documents, and keeps the index with its mapping.
func (b *bulk) empty(ctx context.Context, table ddl.Object) error {
	index, err := b.index(table)
	if err != nil {
		return err
	} else if err := cmp.Or(b.flush(ctx), b.mustOwn(ctx)); err != nil {
		return err
	}
	path := "/" + url.PathEscape(index)
	if err := b.client.call(ctx, patience, http.MethodPost, path+"/_refresh", nil, nil); hasStatus(err, http.StatusNotFound) {
		return nil
	} else if err != nil {
		return err
	} else if !b.ownsIndex() {
		return plain.Refusef("its rows are gone, and index %s may hold other tables' too; %s", index, plain.ByHand)
	}
	// _delete_by_query retries for a minute before it says that an index takes no writes. A plain delete is told at once.
	if err := cmp.Or(b.add(item{address{index, "any"}, nil, b.id, &change.Table{DB: table.DB, Name: table.Table}}), b.flush(ctx)); err != nil {
		return err
	}
	var answer struct {
		TimedOut bool `json:"timed_out"`
		Failures []json.RawMessage
	}
	err = b.client.call(ctx, emptyPatience, http.MethodPost, path+"/_delete_by_query?refresh=true", []byte(`{"query":{"match_all":{}}}`), &answer)
	if err == nil && (answer.TimedOut || len(answer.Failures) > 0) {
		err = fmt.Errorf("not all documents of %s could be deleted: %.300s", index, answer.Failures)
	}
	return err
}
