package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/internal/mysql/table"
	"github.com/binweave/binweave/internal/panics"
)

// Holder is the side of a View that holds the sessions.
type Holder struct {
	opts    ViewOptions
	instant Instant
	parts   []*part
	// Unlocked lets volatile tables be read without a lock, for as long as nothing commits on their node.
	Unlocked bool
	// tables has a table's definition on each part that gives it, and nil for the others.
	tables map[sqltext.Object][]*object
	// shapes keeps each *table.Table once it is read.
	shapes sync.Map
	// lanes holds those that are idle, and sessions the others that are to be closed.
	lanes    chan *lane
	sessions []*conn.Session
	// life ends with the view, and its cause says why. giveWay also cuts the sessions, and so frees their locks at once.
	life     context.Context
	end      context.CancelCauseFunc
	giveWay  func(error)
	watchers sync.WaitGroup
}

var errPrepared = errors.New("an XA transaction is prepared, which XA RECOVER shows")

func (f *Holder) connect(ctx context.Context, cfg config.Endpoint) (*conn.Session, error) {
	s, err := conn.Connect(ctx, cfg)
	if err == nil {
		f.sessions = append(f.sessions, s)
	}
	return s, err
}

// close ends the sessions that are idle. The end of their context cuts the others.
func (f *Holder) close() {
	for len(f.lanes) > 0 {
		select {
		case l := <-f.lanes:
			f.sessions = append(f.sessions, l.on...)
		default:
		}
	}
	for _, s := range f.sessions {
		s.Close()
	}
}

// Source takes the instant of a view, by calling Freeze, and says where that stands in the log.
type Source func(context.Context, *Holder) (Instant, error)

// Node is one server of a view.
type Node struct {
	Session  *conn.Session
	Endpoint config.Endpoint
	// Supplies reports whether this node's copy of a table counts. The empty table stands for the other objects of its database.
	Supplies func(db, table string) bool
}

// CloseLater makes the end of the view close the sessions.
func (f *Holder) CloseLater(sessions ...*conn.Session) { f.sessions = append(f.sessions, sessions...) }

// Freeze opens the view on all nodes at one instant. It returns the GTID set that each had then.
func (f *Holder) Freeze(ctx context.Context, nodes []Node) (executed []*binlog.GTIDSet, err error) {
	for _, node := range nodes {
		p := &part{Session: node.Session, gives: node.Supplies}
		f.parts = append(f.parts, p)
		if err := f.equip(ctx, p, node.Endpoint); err != nil {
			return nil, err
		}
	}
	err = freeze(f.parts)
	for _, p := range f.parts {
		executed = append(executed, p.executed)
	}
	return executed, err
}

func (f *Holder) ofServer(ctx context.Context, server config.Endpoint) error {
	server.Name = ""
	s, err := f.connect(ctx, server)
	if err != nil {
		return err
	}
	p := &part{Session: s, gives: func(string, string) bool { return true }}
	if err := cmp.Or(require(s, conn.ToSnapshot...), f.equip(ctx, p, server), mustHaveNoXA(s)); err != nil {
		return err
	}
	mode := ""
	p.atInstant = func() (err error) {
		if mode, err = s.Value("SELECT @@GLOBAL.gtid_mode"); err == nil {
			f.instant.Position, err = logEnd(s)
		}
		return cmp.Or(err, mustHaveNoXA(s))
	}
	f.parts, f.instant.Server = []*part{p}, s.UUID
	if err := freeze(f.parts); err != nil {
		return err
	}
	if mode == "ON" {
		f.instant.Executed = p.executed
	}
	// A file without transactions is entered at its beginning, and not after its header.
	at := &f.instant.Position
	header, err := s.Rows("SHOW BINLOG EVENTS IN " + sqltext.Quote(at.File) + " LIMIT 2")
	if len(header) == 2 && header[1]["End_log_pos"] == strconv.FormatInt(at.Offset, 10) {
		at.Offset = binlog.FirstEvent
	}
	return err
}

func require(s *conn.Session, privileges ...string) error {
	err := s.Require(privileges...)
	if err != nil && !s.Broken {
		return refusal{err}
	}
	return err
}

// A key may be a date that does not exist.
const viewSettings = "SET sql_mode = 'ALLOW_INVALID_DATES'"

// equip gives a part the view's sessions and locks.
func (f *Holder) equip(ctx context.Context, p *part, cfg config.Endpoint) error {
	p.without, p.another = f.opts.Without, func() (*conn.Session, error) { return conn.Connect(ctx, cfg) }
	for len(p.twins) < f.opts.Sessions-1 {
		s, err := f.connect(ctx, cfg)
		if err != nil {
			return err
		}
		p.twins = append(p.twins, s)
	}
	for _, s := range p.sessions() {
		if err := s.Exec(viewSettings); err != nil {
			return err
		}
	}
	f.watchers.Go(func() {
		if err := panics.Catch(func() error { return p.watchWaiters(f.life) }); err != nil {
			f.giveWay(err)
		}
	})
	if len(f.opts.Lock) == 0 {
		return nil
	}
	locker, err := conn.Connect(ctx, cfg) // the end of ctx closes it, since a lane may still be using it
	if err != nil {
		return err
	}
	p.wanted, p.locks.locker = f.opts.Lock, locker
	return require(locker, "LOCK TABLES")
}

// mustHaveNoXA looks for rows that are neither in a view nor in the log after it.
func mustHaveNoXA(s *conn.Session) error {
	const errXAInternal = mysql.ER_XAER_RMERR // the answer to an account without the privilege
	prepared, err := s.Rows("XA RECOVER")
	if conn.Failed(err, errXAInternal, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		used, err := s.Row("SHOW GLOBAL STATUS LIKE 'Com_xa_prepare'")
		if err != nil || used["Value"] == "0" {
			return err
		}
		return refusal{fmt.Errorf("%s uses XA, and the account may not see what is prepared; run there: GRANT XA_RECOVER_ADMIN ON *.* TO %s;", s, s.Account)}
	} else if len(prepared) > 0 {
		return errPrepared
	}
	return err
}

func logEnd(s *conn.Session) (binlog.Position, error) {
	row, err := s.BinlogStatus()
	if err == nil && row == nil {
		err = fmt.Errorf("%s writes no binlog; start it with log_bin and a server_id", s)
	}
	offset, _ := strconv.ParseInt(row["Position"], 10, 64)
	return binlog.Position{File: row["File"], Offset: offset}, err
}

// sqlModes is in the order of their bits.
var sqlModes = strings.Fields(`REAL_AS_FLOAT PIPES_AS_CONCAT ANSI_QUOTES IGNORE_SPACE NOT_USED ONLY_FULL_GROUP_BY NO_UNSIGNED_SUBTRACTION
	NO_DIR_IN_CREATE POSTGRESQL ORACLE MSSQL DB2 MAXDB NO_KEY_OPTIONS NO_TABLE_OPTIONS NO_FIELD_OPTIONS MYSQL323 MYSQL40 ANSI
	NO_AUTO_VALUE_ON_ZERO NO_BACKSLASH_ESCAPES STRICT_TRANS_TABLES STRICT_ALL_TABLES NO_ZERO_IN_DATE NO_ZERO_DATE ALLOW_INVALID_DATES
	ERROR_FOR_DIVISION_BY_ZERO TRADITIONAL NO_AUTO_CREATE_USER HIGH_NOT_PRECEDENCE NO_ENGINE_SUBSTITUTION PAD_CHAR_TO_FULL_LENGTH
	TIME_TRUNCATE_FRACTIONAL`)

// define lists the definitions, and hands the sessions to the lanes.
func (f *Holder) define() (all []Definition, err error) {
	objects, err := union(f.parts)
	if err != nil {
		return nil, err
	}
	sessions := map[*object]binlog.Session{}
	f.tables = map[sqltext.Object][]*object{}
	for n, p := range f.parts {
		if err := p.readSettings(sessions); err != nil {
			return nil, err
		}
		for _, o := range p.schema.objects {
			if name := (sqltext.Object{DB: o.db, Table: o.name}); o.kind == KindTable && p.gives(o.db, o.name) {
				if f.tables[name] == nil {
					f.tables[name] = make([]*object, len(f.parts))
				}
				f.tables[name][n] = o
			}
		}
	}
	for _, o := range byDependency(objects) {
		d := Definition{Kind: o.kind, DB: o.db, Name: o.name, SQL: o.create, Session: sessions[o], Settings: o.settings(), Volatile: o.volatile()}
		if o.broken {
			d.Fault = "this view refers to something that is gone, so no server could create it; drop or fix it"
		}
		for n, given := range f.tables[sqltext.Object{DB: o.db, Table: o.name}] {
			if given != nil && o.hasRows() {
				d.Nodes, d.Rows, d.RowSize = append(d.Nodes, n), d.Rows+given.n, max(d.RowSize, given.rowSize)
			}
			if given != nil && o.kind == KindTable && table.MayBeInexact(o.create) {
				if err := f.parts[n].complete(&d, given, given == o); err != nil {
					return nil, err
				}
			}
		}
		all = append(all, d)
	}
	for i := range f.opts.Sessions {
		l := &lane{Holder: f}
		for _, p := range f.parts {
			l.on = append(l.on, p.sessions()[i])
		}
		f.sessions = slices.DeleteFunc(f.sessions, func(s *conn.Session) bool { return slices.Contains(l.on, s) })
		f.lanes <- l
	}
	return all, nil
}

// complete gives a table's definition its literals, or else a Fault. Those on later parts must equal the first's.
func (p *part) complete(d *Definition, o *object, first bool) error {
	s, err := p.another()
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Exec(viewSettings); err != nil {
		return err
	}
	create, err := restoreLiterals(s, o)
	if _, refused := errors.AsType[refusal](err); refused {
		d.Fault = err.Error()
		return nil
	} else if err != nil {
		return err
	}
	if first {
		d.SQL = create
	} else if d.Fault == "" && withoutCounter(create) != withoutCounter(d.SQL) {
		d.Fault = fmt.Sprintf("it has no owner, and is defined differently on %s than on another node; make them alike", p)
	}
	return o.mustStand(s)
}

// readSettings gives each object the session in which its definition means what it does here.
func (p *part) readSettings(sessions map[*object]binlog.Session) error {
	rows, err := p.Rows("SELECT collation_name AS name, id AS id, is_default = 'Yes' AND character_set_name = 'utf8mb4' AS mb4 FROM information_schema.collations")
	ids, utf8mb4 := map[string]int{}, 0
	for _, r := range rows {
		ids[r["name"]], _ = strconv.Atoi(r["id"])
		if r["mb4"] == "1" {
			utf8mb4 = ids[r["name"]]
		}
	}
	for _, o := range p.schema.objects {
		s := binlog.Session{
			Client: ids["utf8mb4_general_ci"], Connection: cmp.Or(ids[o.collation], utf8mb4), Server: utf8mb4, UTF8MB4: utf8mb4,
			TimeZone: cmp.Or(o.timeZone, "+00:00"), NoForeignKeyChecks: true,
		}
		modes := o.sqlMode
		if o.kind == KindTable {
			modes = "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"
		}
		for mode := range strings.SplitSeq(modes, ",") {
			if bit := slices.Index(sqlModes, mode); bit >= 0 {
				s.SQLMode |= 1 << bit
			}
		}
		sessions[o] = s
	}
	return cmp.Or(err, release(p.Session))
}
