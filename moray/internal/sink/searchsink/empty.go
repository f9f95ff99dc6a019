package searchsink

import (
	"context"
	"fmt"
	"net/http"
	"net/url"

	"github.com/binweave/binweave/internal/mysql/rowcodec"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
)

const (
	scrollLife = "5m"
	firstPage  = `{"size":5000,"sort":["_doc"],"_source":false,"version":true}`
)

// shards says of a request whether each shard has answered it.
type shards struct {
	TimedOut bool                 `json:"timed_out"`
	Shards   struct{ Failed int } `json:"_shards"`
}

func (s shards) check(index string) error {
	if s.TimedOut || s.Shards.Failed > 0 {
		return fmt.Errorf("not all shards of index %s have answered", index)
	}
	return nil
}

// hit is a document without its source.
type hit struct {
	address
	Routing string `json:"_routing"`
	Version int64  `json:"_version"`
}

// empty deletes the documents that the flow has written for a table, and keeps the index with its mapping.
func (b *bulk) empty(ctx context.Context, table sqltext.Object) error {
	index, err := b.index(table)
	if err != nil {
		return err
	} else if owner, taken := b.names.Owner(index); taken && owner != rowformat.Shown(b.cfg.Index, table) {
		return nil // the index is another table's, so the flow has written no row of this one
	} else if err := b.flush(ctx); err != nil {
		return err
	}
	shared := !b.cfg.Index.Has(config.BlankDB) || !b.cfg.Index.Has(config.BlankTable)
	emptied := &rowcodec.Table{DB: table.DB, Name: table.Table}
	err = b.refresh(ctx, index)
	switch {
	case hasStatus(err, http.StatusNotFound):
	case err != nil:
		return indexFault(index, err)
	case shared:
		return rowformat.Refusef("its rows are gone, and index %s may hold other tables' too; %s", index, rowformat.ByHand)
	default:
		// An earlier session's request may land until that session is shut out, so the index is refreshed again.
		if _, err := b.sessionAlias(ctx, index); err != nil {
			return err
		} else if err := b.refresh(ctx, index); err != nil {
			return err
		}
		err := b.scroll(ctx, index, func(hits []hit) error {
			for _, h := range hits {
				if b.wrote(h.Version) {
					b.items = append(b.items, item{address: h.address, routing: h.Routing, listed: true, txn: b.id, table: emptied})
				}
			}
			return b.flush(ctx)
		})
		if err != nil {
			return err
		}
	}
	if !shared {
		b.names.Release(index)
	}
	return nil
}

// refresh makes all documents of an index visible to a search.
func (t *target) refresh(ctx context.Context, index string) error {
	var answer shards
	if err := t.client.call(ctx, http.MethodPost, "/"+url.PathEscape(index)+"/_refresh", nil, &answer); err != nil {
		return err
	}
	return answer.check(index)
}

// scroll visits all documents of an index, some at a time.
func (t *target) scroll(ctx context.Context, index string, visit func([]hit) error) error {
	var id string
	defer func() {
		if id != "" { // if this fails, the scroll expires
			_ = t.client.callWithin(ctx, probeTimeout, http.MethodDelete, "/_search/scroll", map[string]string{"scroll_id": id}, nil)
		}
	}()
	path, body := "/"+url.PathEscape(index)+"/_search?allow_partial_search_results=false&scroll="+scrollLife, any([]byte(firstPage))
	for {
		var page struct {
			shards
			ID   string `json:"_scroll_id"`
			Hits struct{ Hits []hit }
		}
		if err := t.client.call(ctx, http.MethodPost, path, body, &page); err != nil {
			return indexFault(index, err)
		}
		id = page.ID
		if err := page.check(index); err != nil || len(page.Hits.Hits) == 0 {
			return err
		} else if err := visit(page.Hits.Hits); err != nil {
			return err
		}
		path, body = "/_search/scroll", map[string]string{"scroll": scrollLife, "scroll_id": id}
	}
}
