package channel

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/alarm"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/record"
)

// How a channel fails over
//
// A channel with standbys probes all its hosts before each session, and again every
// heartbeat while it reads. It promotes none of them. It must never read a host that lacks
// a transaction that is already taken, since replicas may have applied that; nor merge what
// a former primary wrote after it was replaced; nor miss what a new primary has written.
//
//  1. checkEligible rules hosts out by their settings and GTID sets.
//  2. pick takes the best of the rest. It halts if a host that it leaves takes writes that
//     belong in the global log.
//  3. Sets show neither a reused GTID nor the order of transactions. So before the channel
//     moves, it also reads the transactions of checksOf in the new host's binlog.
//
// While reading, the channel chooses again only for a host of a higher rank, for a change of
// its own host's rank, or for a reason to halt. A dump that breaks does the rest, since
// each session begins by choosing.
//
// This file decides, and has no I/O or clock. hosts.go probes and reads.
// testdata/failover holds its transcripts.

type hostPhase int

const (
	choosing hostPhase = iota
	reading
)

type hostState struct {
	phase hostPhase
	// host is the one being read, as it was when it was chosen.
	host *host
}

// probeResult is the only event. Its hosts are in the configuration's order.
type probeResult struct {
	past  history
	hosts []*host
	peers peers
}

type hostAction struct {
	kind actionKind
	err  error
	// alarms holds the causes to set, by alarm. A nil cause clears its alarm.
	alarms map[string]error
}

// next is the state machine's step. It changes nothing that it is given.
func (s hostState) next(p probeResult) (hostState, hostAction) {
	hosts := make([]*host, len(p.hosts))
	for i, probed := range p.hosts {
		h := *probed
		if h.ineligible == nil {
			h.ineligible = p.checkEligible(&h)
		}
		hosts[i] = &h
	}
	best, err := p.past.pick(hosts)
	switch {
	case err != nil && s.phase == choosing:
		return s, hostAction{kind: actRefuse, err: err}
	case isFault(err):
		return hostState{phase: choosing}, hostAction{kind: actReconnect}
	case err != nil:
		return s, hostAction{kind: actStay} // a host that streams is not given up for one failed probe
	}
	alarms := p.past.alarms(best, hosts)
	switch {
	case s.phase == choosing:
		return hostState{reading, best}, hostAction{kind: actConnect, alarms: alarms}
	case best.rank() > s.host.rank(), best.UUID == s.host.UUID && best.rank() != s.host.rank():
		return hostState{phase: choosing}, hostAction{kind: actReconnect, alarms: alarms}
	default:
		return s, hostAction{kind: actStay, alarms: alarms}
	}
}

// host is a channel's configured host or one of its standbys, as of one probe.
type host struct {
	cfg config.Channel
	// node is nil if it could not be reached.
	*node
	// ineligible says why it cannot be read.
	ineligible error
	// sources and replicas hold the UUIDs that it replicates from and to.
	sources, replicas []binlog.UUID
	// follows is set if it replicates from another host of the channel.
	follows bool
	// faults are those of its replication from other servers.
	faults []conn.ApplierFault
}

// The ranks of a host.
const (
	rankReadOnly = iota
	rankFollows
	rankPrimary
)

func (h *host) rank() int {
	switch {
	case h.node == nil || h.readOnly:
		return rankReadOnly
	case h.follows:
		return rankFollows
	default:
		return rankPrimary
	}
}

// own returns the transactions that began on the host.
func (h *host) own() *binlog.GTIDSet { return h.executed.Filter(h.owns) }

// history is what a host is checked against: the part of a cursor that any goroutine may have.
type history struct {
	// node is the host that was read last, and homes are the UUIDs of all that were.
	node  record.Node
	homes []binlog.UUID
	// has is all that the channel has taken or started after, and required is the part that a host must hold.
	has, required *binlog.GTIDSet
	// movable is set if the channel's place can be told by GTID.
	movable bool
}

func (s *history) isHome(series binlog.Series) bool { return slices.Contains(s.homes, series.UUID) }

// wrote reports whether the channel has met a host as a primary.
func (s *history) wrote(uuid binlog.UUID) bool {
	return slices.ContainsFunc(s.has.Series(), func(series binlog.Series) bool { return series.UUID == uuid })
}

func (s *history) alarms(best *host, hosts []*host) map[string]error {
	var moved, stray, unusable []string
	next := "promote a standby, or bring the primary back"
	if first := hosts[0]; best != first {
		state := "not promoted"
		if best.rank() == rankPrimary {
			state, next = "promoted", "run `binweave setup`, and make the standby the channel's host"
		}
		moved = []string{"the channel reads standby " + best.cfg.Source() + ", which is " + state}
		if first.ineligible != nil {
			moved = append(moved, first.cfg.Source()+": "+first.ineligible.Error())
		}
	}
	for _, h := range hosts {
		if h.node == nil {
			continue
		}
		// The host being read may have written more since it was asked.
		extra := h.executed.Filter(func(x binlog.Series) bool { return !best.owns(x) && (h.owns(x) || s.isHome(x)) }).Minus(best.executed).Minus(s.has)
		if !extra.IsEmpty() && !best.readOnly {
			stray = append(stray, fmt.Sprintf("%s has %s, which %s lacks and which is not merged", h.cfg.Source(), extra, best.cfg.Source()))
		}
		if why := h.unusable(); why != nil {
			unusable = append(unusable, h.cfg.Source()+": "+why.Error())
		}
	}
	return map[string]error{
		alarm.Failover:    alarmCause(moved, next),
		alarm.StrayWrites: alarmCause(stray, "set super_read_only there, save what matters of those transactions, and rebuild it"),
		alarm.Standbys:    alarmCause(unusable, "the channel cannot fail over until that is fixed"),
	}
}

func alarmCause(causes []string, remedy string) error {
	if causes == nil {
		return nil
	}
	return errors.New(strings.Join(append(causes, remedy), "; "))
}

// unusable says why a channel cannot move to a host, however far that has come.
func (h *host) unusable() error {
	switch {
	case !h.gtids:
		return errors.New("gtid_mode is not ON, and standbys need GTIDs")
	case !h.logsUpdates && h.rank() != rankPrimary:
		return errors.New("log_replica_updates is off, so its binlog lacks its primary's transactions")
	case len(h.faults) > 0 && h.rank() != rankPrimary:
		return errors.New("its binlog may lack changes of its primary: " + h.faults[0].Problem)
	default:
		return nil
	}
}

var errForeign = errors.New("it is the node of channel")

// checkEligible says why a host that has answered cannot be read.
func (p *probeResult) checkEligible(h *host) error {
	s := &p.past
	if missing := s.required.Minus(h.executed); !missing.IsEmpty() {
		return fmt.Errorf("it lacks %s, which this channel has already taken", missing)
	}
	if h.UUID == s.node.UUID {
		return nil
	}
	if home := p.peers.homes[h.UUID]; home != "" {
		return fmt.Errorf("%w %s", errForeign, home)
	}
	if err := h.unusable(); err != nil {
		return err
	}
	if !s.movable {
		return errors.New("the channel's last transaction had no GTID, and standbys need GTIDs")
	}
	// Once a promoted standby has written, a stale primary lacks those writes, or fails a hostCheck
	// by having its own before them. Until then only the promotion shows that its writes came too late.
	listed := slices.ContainsFunc(p.hosts, func(other *host) bool { return other.cfg.Source() == s.node.Address })
	if tail := h.own().Minus(s.has); listed && s.node.Promoted && !s.wrote(s.node.UUID) && s.wrote(h.UUID) && !tail.IsEmpty() {
		return fmt.Errorf("it is a stale primary with %s, and %s was promoted in its place; if that one is gone for good, take it off the channel", tail, s.node.Address)
	}
	_, _, err := p.peers.dumpSet(h.node, s.has, &binlog.GTIDSet{})
	return err
}

// pick prefers a primary, then the host read last, then the configuration's order.
func (s *history) pick(hosts []*host) (best *host, _ error) {
	var reasons []string
	for _, h := range hosts {
		if h.ineligible != nil {
			reasons = append(reasons, h.cfg.Source()+": "+h.ineligible.Error())
		} else if best == nil || h.rank() > best.rank() || h.rank() == best.rank() && h.UUID == s.node.UUID {
			best = h
		}
	}
	for _, h := range hosts {
		if h == best || h.rank() != rankPrimary || errors.Is(h.ineligible, errForeign) {
			continue
		}
		// A former primary's late writes are refused by not reading it. A new primary's writes must not be skipped.
		fresh := h.own().Minus(s.has)
		isNew := !s.wrote(h.UUID) && !fresh.IsEmpty()
		switch {
		case best != nil && best.rank() == rankPrimary:
			if isNew && !best.executed.ContainsSet(fresh) && best.UUID != h.UUID {
				return nil, halt("%s and %s both take writes, and the second has %s, which the first lacks; "+
					"set super_read_only on the one that is not the primary, and start the channel again", best.cfg.Source(), h.cfg.Source(), fresh)
			}
		case h.ineligible == nil:
		case !s.required.Filter(h.owns).Minus(h.executed).IsEmpty():
			return nil, halt("%s takes writes, but %s; %s", h.cfg.Source(), h.ineligible.Error(), remedyDiverged)
		case isNew:
			return nil, halt("%s was promoted and has written %s, but %s; %s", h.cfg.Source(), fresh, h.ineligible.Error(), remedyEarly)
		}
	}
	if best == nil {
		return nil, errors.New("no host can be read yet; a standby that is behind may catch up, and `binweave setup` brings a promoted one up to date: " + strings.Join(reasons, "; "))
	}
	return best, nil
}

// hostCheck is a transaction taken before, which a new host's binlog must hold unchanged or,
// if unread is set, must hold before all of unread.
type hostCheck struct {
	txn    record.TxnFingerprint
	unread *binlog.GTIDSet
}

// checksOf lists what must be read on a host before the channel moves there.
func (s *history) checksOf(h *host, c *record.Cursor) (checks []hostCheck) {
	if h.UUID == c.Node.UUID {
		return nil
	}
	last := c.LastTaken
	if before := c.Origin.LastBefore; last.Start.File == "" && before.GTID.UUID == before.Host {
		last = before
	}
	// The global log has nothing of a prepare, and an operator may fake one in order to roll it back.
	prepared := preparedGTIDs(c)
	for _, txn := range []record.TxnFingerprint{last, c.Left[h.UUID]} {
		canCompare := txn.Original != 0 || txn.Host == h.UUID
		if txn.GTID.Number != 0 && canCompare && !prepared.Contains(txn.GTID) && !h.purged.Contains(txn.GTID) {
			checks = append(checks, hostCheck{txn: txn})
		}
	}
	// What a host wrote before it had the last transaction taken is stray, though the host may
	// have caught up by replication since. Only a standby's first promotion makes such writes count.
	unread, firstPromotion := h.own().Minus(s.has), h.rank() == rankPrimary && !s.wrote(h.UUID)
	if g := c.LastTaken.GTID; g.Number != 0 && !h.purged.Contains(g) && !unread.IsEmpty() && !firstPromotion {
		checks = append(checks, hostCheck{c.LastTaken, unread})
	}
	return checks
}

// verdict takes the first transaction that a host has sent of those in the check.
func (c hostCheck) verdict(h *host, found record.TxnFingerprint) error {
	if found.GTID != c.txn.GTID {
		return fmt.Errorf("%s is not read: it wrote the stray %s before it had %s, which this channel has already taken; "+
			"bring back the host that was read last, or promote another standby", h.Address, found.GTID, c.txn.GTID)
	}
	// Replication keeps the original commit time, but MySQL 5.7 logs none. A hash holds on one host only.
	same := found.Original == c.txn.Original || found.Original == 0
	if c.txn.Host == h.UUID && (found.Original == 0 || c.txn.Original == 0) {
		same = found.Hash == c.txn.Hash
	}
	if c.unread == nil && !same {
		return halt("transaction %s on %s is not the one that this channel took before, so that GTID was reused; %s", c.txn.GTID, h.Address, remedyDiverged)
	}
	return nil
}
