package sqlsink

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// The pages of serial.Names are further rows of the progress table, under "FLOW names N". No flow has a space in its name.

// namesDigest is in each of the flow's pages, and finds them whatever the collation of the table's key.
func (t *target) namesDigest() string { return digest([]byte("names " + t.flow)) }

func (t *target) loadNames(ctx context.Context) (pages [][]byte, _ error) {
	rows, err := t.session.Rows(ctx, "SELECT state FROM "+t.progress+" WHERE digest = ?", t.namesDigest())
	for _, row := range rows {
		pages = append(pages, []byte(row[0]))
	}
	return pages, err
}

// storeNames asks first whether a page is there: an UPDATE that finds no row would lock a gap, in which other flows insert theirs.
func (t *target) storeNames(ctx context.Context, names *serial.Names) error {
	for number, page := range names.Unsaved() {
		key, stored := fmt.Sprintf("%s names %d", t.flow, number), 0
		err := t.session.QueryRowContext(ctx, t.session.Bind("SELECT COUNT(*) FROM "+t.progress+" WHERE flow = ?"), key).Scan(&stored)
		if err == nil && stored > 0 {
			_, err = t.session.ExecContext(ctx, t.session.Bind("UPDATE "+t.progress+" SET state = ? WHERE flow = ?"), string(page), key)
		} else if err == nil {
			_, err = t.session.ExecContext(ctx, t.insertProgress(), key, t.namesDigest(), string(page))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
