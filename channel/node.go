package channel

import (
	"crypto/x509"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// node is what a source can tell of its host on connecting.
type node struct {
	record.Node
	version int
	// gtids is set if the node can be asked by GTID.
	gtids bool
	// isWeave is set for a binweave server, which a Moray flow may read.
	isWeave               bool
	readOnly, logsUpdates bool
	// acks is set if the channel is to acknowledge and the node has the plugin.
	acks bool
	// unacknowledged says why the node's commits do not wait, though they should.
	unacknowledged error
	// executed and purged are nil for a folder.
	executed, purged *binlog.GTIDSet
	// certificates is the chain that the host has presented, if the channel verifies it.
	certificates []*x509.Certificate
	// sequence reads the node's sequence table. It is nil for a folder.
	sequence func() ([]seqevent.Event, error)
}

// firstTaggedVersion is the first MySQL that understands tagged GTIDs.
const firstTaggedVersion = 80300

func (n *node) owns(s binlog.Series) bool { return s.UUID == n.UUID }

// hasPurged reports whether a node with GTIDs has purged a transaction.
func (n *node) hasPurged(g binlog.GTID) bool { return n.gtids && n.purged.Contains(g) }

// only asks a node for some of its transactions.
func (n *node) only(wanted *binlog.GTIDSet) request { return request{have: n.executed.Minus(wanted)} }

func setOf(g binlog.GTID) *binlog.GTIDSet {
	set := &binlog.GTIDSet{}
	set.Add(g)
	return set
}
