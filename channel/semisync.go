package channel

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// A node takes two more things for acknowledgements: the position at which a
// dump starts, and any transaction that it leaves out of a dump by GTID, which
// would release the commits before that one too. So the relay is synced before
// a dump is asked for, and a dump that acknowledges goes by position. One by
// GTID serves only to find that position.

const (
	semiSyncMark  = 0xef
	semiSyncAsks  = 0x01
	semiSyncBytes = 2
)

// answer acknowledges what has been read, if the node has asked since the last time.
func (p *packets) answer() error {
	if !p.asked {
		return nil
	}
	p.asked = false
	at, err := p.secure()
	if err != nil {
		return err
	}
	b := append(binary.LittleEndian.AppendUint64([]byte{4: semiSyncMark}, uint64(at.Offset)), at.File...)
	binary.LittleEndian.PutUint16(b, uint16(len(b)-4))        // its sequence number is always 0
	_ = p.socket.SetWriteDeadline(time.Now().Add(p.patience)) // on a closed socket, Write fails too
	if _, err := p.socket.Write(b); err != nil {
		return fmt.Errorf("cannot acknowledge to the node: %w; check the network and the node", err)
	}
	return nil
}

// secure makes all whole transactions read so far durable, and returns their end.
func (a *assembler) secure() (binlog.Position, error) {
	if err := a.out.flush(); err != nil {
		return binlog.Position{}, err
	}
	if err := a.out.queue.Sync(a.ctx); err != nil {
		return binlog.Position{}, cmp.Or(a.ctx.Err(), relayFault(err))
	}
	return a.whole, nil
}

// located ends a dump by GTID once one that acknowledges can take over.
func (a *assembler) located() error {
	if !a.node.acks || !a.byGTID || a.whole.File != a.cursor.Position.File || a.witness.Start.File != "" || len(a.lost) > 0 {
		return nil
	}
	a.ch.astray = false
	return errAgain
}
