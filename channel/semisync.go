package channel

import (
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

// acknowledge confirms what has been read, if the node has asked since the last time.
func (p *packets) acknowledge() error {
	if !p.asked {
		return nil
	}
	p.asked = false
	at, err := p.beforeAck()
	if err != nil {
		return err
	}
	b := append(binary.LittleEndian.AppendUint64([]byte{4: semiSyncMark}, uint64(at.Offset)), at.File...)
	binary.LittleEndian.PutUint16(b, uint16(len(b)-4))       // its sequence number is always 0
	_ = p.socket.SetWriteDeadline(time.Now().Add(p.timeout)) // on a closed socket, Write fails too
	if _, err := p.socket.Write(b); err != nil {
		return fmt.Errorf("cannot acknowledge to the node: %w; check the network and the node", err)
	}
	return nil
}

// syncRelay makes all whole transactions read so far durable, and returns their end.
func (a *assembler) syncRelay() (binlog.Position, error) {
	if err := a.out.flush(); err != nil {
		return binlog.Position{}, err
	}
	if err := a.out.queue.Sync(a.ctx); err != nil {
		if a.ctx.Err() != nil {
			return binlog.Position{}, a.ctx.Err()
		}
		return binlog.Position{}, relayFault(err)
	}
	return a.whole, nil
}

// stopIfLocated ends a dump by GTID once a dump that acknowledges can take over.
func (a *assembler) stopIfLocated() error {
	if !a.node.acks || !a.byGTID() || a.whole.File != a.cursor.Position.File || a.isComparing() || len(a.lost) > 0 {
		return nil
	}
	return a.stop(resumeEvent{kind: located})
}
