package channel

import (
	"maps"
	"slices"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/record"
)

// Cluster is what the channels of one global log know of each other: above all,
// the home of each UUID, which is the one channel that supplies its transactions.
// The zero value is ready, and all methods are safe for concurrent use.
type Cluster struct {
	mu      pause.Cond
	members map[string]*member
	homes   map[binlog.UUID]string
	// claims holds, by hash, the first transaction without a GTID that a channel
	// took from each file.
	claims map[uint64]claim
}

type claim struct {
	channel string
	node    binlog.UUID
}

type member struct {
	// identified is set once the channel has reached its node.
	identified bool
	serverID   uint32
	// knowsStart is set once the channel knows what lies before its start. ahead
	// then holds those of its node's sequence events that lie after.
	knowsStart bool
	ahead      map[uint64]bool
}

func unidentified(m *member) bool { return !m.identified }
func lacksStart(m *member) bool   { return !m.knowsStart }

// Join adds a channel with what its cursor remembers. All channels must join
// before the first runs.
func (c *Cluster) Join(name string, cursor *record.Cursor) {
	c.mu.Update(func() {
		if c.members == nil {
			c.members, c.homes, c.claims = map[string]*member{}, map[binlog.UUID]string{}, map[uint64]claim{}
		}
		if c.members[name] == nil {
			c.members[name] = &member{identified: cursor.Origin != nil, serverID: cursor.Node.ServerID, knowsStart: cursor.Origin != nil}
		}
		for _, uuid := range cursor.Homes {
			c.homes[uuid] = name
		}
		if cursor.Origin != nil {
			c.homes[cursor.Origin.Assigning] = name
		}
	})
}

// Leave removes a channel that has stopped.
func (c *Cluster) Leave(name string) {
	c.mu.Update(func() {
		delete(c.members, name)
		maps.DeleteFunc(c.homes, func(_ binlog.UUID, home string) bool { return home == name })
		maps.DeleteFunc(c.claims, func(_ uint64, by claim) bool { return by.channel == name })
	})
}

// identify makes a channel the home of its node.
func (c *Cluster) identify(name string, n record.Node) (err error) {
	c.mu.Update(func() {
		c.members[name].identified, c.members[name].serverID = true, n.ServerID
		if n.UUID == (binlog.UUID{}) {
			return
		}
		if home := c.homes[n.UUID]; home != "" && home != name {
			err = halt("its node has the server_uuid %s, as has that of channel %s, so their GTIDs would clash; "+
				"if they are one node, remove a channel, and if one is a clone, delete its auto.cnf and restart it", n.UUID, home)
			return
		}
		c.homes[n.UUID] = name
	})
	return err
}

// claim keeps two channels from taking one file whose transactions have no GTIDs.
func (c *Cluster) claim(name string, node binlog.UUID, hash uint64) (err error) {
	c.mu.Update(func() {
		by, taken := c.claims[hash]
		if none := (binlog.UUID{}); !taken {
			c.claims[hash] = claim{name, node}
		} else if by.channel != name && (node == none || by.node == none) {
			err = readTwice(by.channel)
		}
	})
	return err
}

func (c *Cluster) noteStart(name string, ahead map[uint64]bool) {
	c.mu.Update(func() { c.members[name].knowsStart, c.members[name].ahead = true, ahead })
}

// isAhead reports whether some channel will deliver a sequence event itself.
func (c *Cluster) isAhead(seq uint64) bool {
	return c.first("", func(m *member) bool { return m.ahead[seq] }) != ""
}

// first names a channel other than self that matches.
func (c *Cluster) first(self string, match func(*member) bool) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.firstLocked(self, match)
}

func (c *Cluster) firstLocked(self string, match func(*member) bool) (found string) {
	for name, m := range c.members {
		if name != self && (found == "" || name < found) && match(m) {
			found = name
		}
	}
	return found
}

// Home names the channel that alone supplies a UUID's transactions, if any does.
func (c *Cluster) Home(uuid binlog.UUID) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.homes[uuid]
}

// peers takes a snapshot. It comes after the node was asked for its sets, so
// that merged has all that the node may have applied and purged.
func (c *Channel) peers() peers {
	cluster := c.opts.Cluster
	// Asked first: if all channels were identified then, the homes are complete.
	unknown := cluster.first(c.name, unidentified)
	cluster.mu.Lock()
	homes := maps.Clone(cluster.homes)
	cluster.mu.Unlock()
	maps.DeleteFunc(homes, func(_ binlog.UUID, home string) bool { return home == c.name })
	return peers{homes: homes, unidentified: unknown, merged: c.opts.Merged()}
}

// elsewhere returns a test for the series that channels other than self supply.
func (c *Cluster) elsewhere(self string) func(binlog.Series) bool {
	return func(s binlog.Series) bool {
		home := c.Home(s.UUID)
		return home != "" && home != self
	}
}

// uuids lists the UUIDs whose home is a channel.
func (c *Cluster) uuids(name string) []binlog.UUID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(c.homes)), func(u binlog.UUID) bool { return c.homes[u] != name })
}

// NodeWithServerID names the channel whose node has a server id, and that node's UUIDs.
func (c *Cluster) NodeWithServerID(id uint32) (channel string, uuids []binlog.UUID, ok bool) {
	channel = c.first("", func(m *member) bool { return m.serverID == id && id != 0 })
	return channel, c.uuids(channel), channel != ""
}
