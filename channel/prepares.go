package channel

import (
	"context"
	"fmt"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

// PreparedXIDs reads the given transactions in a host's binlog, and returns the XID of
// each that is an XA PREPARE. It also returns those that the host has purged.
func PreparedXIDs(ctx context.Context, cfg config.Channel, gtids *binlog.GTIDSet) (xids []string, purged *binlog.GTIDSet, err error) {
	l, n, err := (&dumper{cfg: cfg, opts: &Options{}}).open(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer l.Close()
	wanted := gtids.Minus(n.purged)
	purged = gtids.Minus(wanted)
	if wanted.IsEmpty() {
		return nil, purged, nil
	}
	finder := &xidFinder{wanted: wanted, left: wanted.Count()}
	if err := scan(ctx, l, n.only(wanted), finder); err != nil {
		return nil, nil, fmt.Errorf("cannot read %s in the binlog of %s: %w", wanted, cfg.Source(), err)
	}
	return finder.xids, purged, nil
}

// xidFinder is the visitor that collects the XIDs of the wanted transactions.
type xidFinder struct {
	nopVisitor
	wanted *binlog.GTIDSet
	// left counts the wanted transactions that have not been read.
	left int64
	xids []string
}

func (f *xidFinder) end(t *transaction) error {
	if !f.wanted.Contains(t.opening.GTID) {
		return nil
	}
	if t.prepares() {
		f.xids = append(f.xids, t.xid)
	}
	f.left--
	if f.left == 0 {
		return errStop
	}
	return nil
}
