package merge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/record"
	"github.com/binweave/binweave/seqevent"
)

// cluster decides what holds among the members: the channels whose nodes subscribe to the
// global log, and so apply each other's writes. Any other channel is judged by the locks alone.
// It has no I/O, clock or goroutine.
//
// A member that writes a database without an owner becomes its implicit owner, unless the
// database is unmanaged. dependencies.go has the rules for DDL that uses another node's objects,
// and accounts.go those for accounts.
type cluster struct {
	owners *owners
	// exempts reports whether the configuration lists a database as unmanaged.
	exempts func(db string) bool
	members savedMap[member]
	// unmanaged holds the user's unmanaged databases that are known to exist.
	unmanaged savedMap[bool]
	// recent holds, by object, the DDL that some member may not have applied. numbers finds
	// its number by GTID, and latest the highest number that a member has not written itself.
	recent  savedMap[[]use]
	numbers map[binlog.GTID]int64
	latest  map[string]int64
	// skipped holds, by object, the channel whose CREATE of it was quarantined.
	skipped savedMap[string]
	// reviews is by channel, a zero byte and a database.
	reviews savedMap[FenceReview]
	// accounts holds those that the members' statements have named, and not dropped.
	accounts savedMap[knownAccount]
	// views holds what each view selects from, and tied the databases with a foreign key between two owners.
	views savedMap[[]seqevent.Unit]
	tied  savedMap[bool]

	// writers holds the latest writes to each unmanaged database, and shared
	// those entries that the transaction last judged is to update.
	writers map[string]*lastWrites
	shared  []*lastWrites
	// tiedWrites stands for all tied databases.
	tiedWrites lastWrites
}

type member struct {
	// Applied numbers a transaction of the log. The node had applied the DDL up
	// to there before it wrote any transaction that is not merged yet.
	Applied int64 `json:"applied"`
}

// lastWrites has the log's numbers of the latest write to a database, and of the latest by any other channel than that one's.
type lastWrites struct {
	channel       string
	latest, other int64
}

func newCluster(o *owners, exempts func(db string) bool) *cluster {
	c := &cluster{
		owners: o, exempts: exempts, numbers: map[binlog.GTID]int64{}, latest: map[string]int64{}, writers: map[string]*lastWrites{},
		members: newSavedMap[member](keyMember), unmanaged: newSavedMap[bool](keyUnmanaged),
		recent: newSavedMap[[]use](keyRecentDDL), skipped: newSavedMap[string](keySkippedDDL), reviews: newSavedMap[FenceReview](keyFenceReview),
		accounts: newSavedMap[knownAccount](keyAccount), views: newSavedMap[[]seqevent.Unit](keyView), tied: newSavedMap[bool](keyTied),
	}
	o.isMember = c.members.has
	return c
}

// leave ends a channel's membership.
func (c *cluster) leave(channel string) {
	c.members.remove(channel)
	for key := range c.reviews.all {
		if strings.HasPrefix(key, channel+"\x00") {
			c.reviews.remove(key)
		}
	}
}

func unitKey(u seqevent.Unit) string { return u.DB + "\x00" + u.Table }

func (c *cluster) manages(db string) bool { return sqltext.IsUserDatabase(db) && !c.exempts(db) }

// verdict is what becomes of a transaction.
type verdict struct {
	// ask is set if the verdict depends on whether the node had applied that transaction before this one.
	ask binlog.GTID
	// cause says what the transaction does wrong, as the guard words it. remedy replaces the usual advice.
	cause, remedy string
	// clash says what the transaction's own node may have got wrong, although the transaction is right.
	clash string
	// claims lists the databases that it takes if it is merged.
	claims []string
	// empty merges it without its statement, and conditional with IF EXISTS or IF NOT EXISTS.
	empty, conditional bool
	// reissue, if set, takes the place of an account statement that is merged.
	reissue *reissue
}

// candidate is a transaction to judge.
type candidate struct {
	channel string
	*record.Record
	// ddl is nil unless the transaction is DDL and the cluster has a member.
	ddl *ddl
	// account is nil unless the transaction is a member's account statement.
	account *accountChange
	// open holds the channel's XA transactions that are prepared and not ended.
	open map[string]record.Prepared
	// unapplied lists transactions that its node is known not to have applied before it.
	unapplied []binlog.GTID
}

// judge changes no owner.
func (c *cluster) judge(t *candidate) (v verdict) {
	c.shared = c.shared[:0]
	if !c.members.has(t.channel) {
		return verdict{cause: c.owners.checkTxn(t.channel, t.Record, t.open)}
	}
	if t.account != nil {
		return c.judgeAccounts(t)
	}
	if t.ddl != nil {
		if t.ddl.createsDatabase() && c.judgeRepeatedCreate(t, &v) {
			return v
		}
		defer c.owners.undo(len(c.owners.changes))
		c.extendToNewNames(t.channel, t.ddl.moves)
	}
	managed := c.sortWrites(t, &v)
	if c.writesTied(t) {
		c.shared = append(c.shared, &c.tiedWrites)
	}
	v.cause = c.owners.checkTxn(t.channel, t.Record, t.open)
	if v.cause == "" && managed && t.Flags&record.Statement != 0 {
		v.cause = statementFormat
	}
	if v.cause == "" && len(c.skipped.all) > 0 {
		c.judgeSkippedObjects(t, &v)
	}
	if v.cause == "" && (t.ddl != nil || len(v.claims) > 0) {
		c.judgeDependencies(t, &v)
	}
	return v
}

// sortWrites finds the databases that a transaction would claim, and the unmanaged ones that it
// writes. It reports whether the transaction writes any database but those unmanaged ones.
func (c *cluster) sortWrites(t *candidate, v *verdict) (managed bool) {
	writes := t.Writes
	if t.ddl != nil && t.ddl.createsDatabase() {
		writes = record.Writes(nil).Add([]byte(t.ddl.subject.DB), nil) // with IF NOT EXISTS it is no write
	}
	for len(writes) > 0 {
		var db, table []byte
		db, table, writes = writes.Cut()
		if writerOf(c.owners.chains[string(db)], table) != nil {
			managed = true
		} else if last := c.writers[string(db)]; last != nil {
			c.shared = append(c.shared, last)
		} else if name := string(db); !c.manages(name) {
			c.shared = append(c.shared, c.noteUnmanaged(name))
		} else if !slices.Contains(v.claims, name) {
			managed, v.claims = true, append(v.claims, name)
		}
	}
	return managed
}

func (c *cluster) noteUnmanaged(db string) *lastWrites {
	if sqltext.IsUserDatabase(db) && !c.unmanaged.has(db) {
		c.unmanaged.put(db, true)
	}
	c.writers[db] = cmp.Or(c.writers[db], &lastWrites{})
	return c.writers[db]
}

// orderShared takes the number of the transaction last judged, and returns that of the latest
// one by another channel that wrote one of its unmanaged databases. No lock orders the two on a
// replica. It goes by database, since a foreign key ties a row to those of other tables.
func (c *cluster) orderShared(channel string, number int64) (after int64) {
	for _, last := range c.shared {
		if last.channel != channel {
			last.channel, last.other = channel, last.latest
		}
		last.latest, after = number, max(after, last.other)
	}
	return after
}

// merged notes that a transaction has got a number in the log, whether it was valid or accepted.
func (c *cluster) merged(t *candidate, v *verdict, number int64) {
	if v.empty {
		return
	}
	isMember := c.members.has(t.channel)
	if t.ddl != nil {
		c.noteUses(t, v, number)
		c.noteLinks(t.channel, t.ddl)
		if isMember {
			c.extendToNewNames(t.channel, t.ddl.moves)
		}
	}
	for _, db := range v.claims {
		c.claim(t.channel, db)
	}
	if len(c.skipped.all) > 0 { // the transaction has made or dropped the object, or the operator vouches for it
		for _, u := range units(t.Writes) {
			c.skipped.remove(unitKey(u))
		}
	}
	if t.ddl == nil {
		return
	}
	if isMember {
		c.vacateOldNames(t.channel, t.ddl.moves)
	}
	for _, u := range t.ddl.drops {
		c.dropped(u)
	}
}

func units(writes record.Writes) (all []seqevent.Unit) {
	for len(writes) > 0 {
		var db, table []byte
		db, table, writes = writes.Cut()
		all = append(all, seqevent.Unit{DB: string(db), Table: string(table)})
	}
	return all
}

// claim makes a channel the implicit owner of a database, unless that has an owner.
func (c *cluster) claim(channel, db string) {
	if u := (seqevent.Unit{DB: db}); c.owners.chain(u) == nil {
		c.owners.set(Owner{Unit: u, Channel: channel, Implicit: true})
	}
}

// dropped ends the implicit owners of a table, or of a database and its tables.
func (c *cluster) dropped(u seqevent.Unit) {
	if u.Table != "" {
		if own := c.owners.chain(u); own != nil && own.Implicit {
			c.owners.end(own)
		}
		return
	}
	c.endImplicitOwners(u.DB)
	c.unmanaged.remove(u.DB)
	delete(c.writers, u.DB)
	for key := range c.skipped.all {
		if strings.HasPrefix(key, unitKey(u)) {
			c.skipped.remove(key)
		}
	}
}

func (c *cluster) endImplicitOwners(db string) {
	for _, own := range c.owners.chains[db] {
		if own.Implicit {
			c.owners.end(own)
		}
	}
}

// reconcile brings what was saved in line with the configuration's unmanaged databases.
func (c *cluster) reconcile() {
	for db, database := range c.owners.chains {
		if own := database[""]; own != nil && own.Implicit && !c.manages(db) {
			c.endImplicitOwners(db)
			c.noteUnmanaged(db)
		}
	}
	for db := range c.unmanaged.all {
		if c.manages(db) {
			c.unmanaged.remove(db)
		}
	}
}

// holdsApart reports whether a channel owns a table apart from its database.
func (c *cluster) holdsApart(channel string, table seqevent.Unit) bool {
	own := c.owners.chain(table)
	return own != nil && own.Channel == channel && !own.Joined && !own.Released && !own.Unproven
}

// extendToNewNames gives a channel the new names of the tables that it owns apart from their databases.
// A name that has an owner of its own stays as it is, so that the guard refuses the RENAME.
func (c *cluster) extendToNewNames(channel string, moves [][2]seqevent.Unit) {
	carries := map[seqevent.Unit]bool{}
	for _, move := range moves {
		from, to := move[0], move[1]
		carries[to] = carries[from] || c.holdsApart(channel, from)
		own, database := c.owners.chain(to), c.owners.chain(seqevent.Unit{DB: to.DB})
		if !carries[to] || isMigration(move) && c.holdsApart(channel, from) || own != nil && !own.Joined || !database.forbids(channel) {
			continue
		}
		next := Owner{Unit: to, Channel: channel, Implicit: true}
		if own != nil {
			next.Seq, next.Since = own.Seq, own.Since
		}
		c.owners.set(next)
	}
}

// vacateOldNames returns to their databases the names that a RENAME leaves without a table. In a swap, a name keeps its owner.
func (c *cluster) vacateOldNames(channel string, moves [][2]seqevent.Unit) {
	vacant := map[seqevent.Unit]bool{}
	for _, move := range moves {
		vacant[move[0]] = !isMigration(move) // the altered copy is to take the name
		vacant[move[1]] = false
	}
	for _, move := range moves {
		if from := move[0]; vacant[from] && c.holdsApart(channel, from) {
			c.owners.end(c.owners.chain(from))
		}
	}
}

// judgeRepeatedCreate decides on a CREATE DATABASE that another channel's has preceded,
// and reports false for any other. The first is merged with IF NOT EXISTS, for the node of the second.
func (c *cluster) judgeRepeatedCreate(t *candidate, v *verdict) (decided bool) {
	db := t.ddl.subject
	v.conditional = !t.ddl.conditional
	first := c.latestUnknown(t.channel, created, db)
	switch owner := c.owners.chain(db); {
	case first == nil:
		// Merged, it could bring the database back on an owner that has just dropped it.
		if t.ddl.conditional && owner.forbids(t.channel) {
			v.empty = owner.Implicit || t.raced(c.latestUnknown(t.channel, removed, db), v)
		}
		return v.empty || v.ask.Number != 0
	case first.Options == t.ddl.options || !c.manages(db.DB):
		v.empty = true
	case t.ddl.conditional && !slices.Contains(t.unapplied, first.GTID):
		v.ask = first.GTID
	default:
		v.cause = fmt.Sprintf("creates database %s, as channel %s did in transaction %s, but with other options or another collation_server", db, first.Channel, first.GTID)
		v.remedy = fmt.Sprintf("give the node's database and its tables the character set that they have on %s, with sql_log_bin=0 and READ ONLY lifted, and run `binweave resolve %s --accept`", first.Channel, t.channel)
	}
	return true
}
