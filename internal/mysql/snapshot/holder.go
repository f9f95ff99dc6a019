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
	opts  ViewOptions
	nodes []*nodeView
	// Unlocked lets volatile tables be read without a lock, for as long as nothing commits on their node.
	Unlocked bool
	// tables has a table's definition on each node that gives it, and nil for the others.
	tables map[sqltext.Object][]*object
	// shapes keeps each *table.Table once it is read.
	shapes sync.Map
	// idle holds the sets that no request is using, and sessions the others that are to be closed.
	idle     chan *sessionSet
	sessions []*conn.Session
	// life ends with the view, and its cause says why. abort also cuts the sessions, and so frees their locks at once.
	life     context.Context
	end      context.CancelCauseFunc
	abort    func(error)
	watchers sync.WaitGroup
}

var errPrepared = errors.New("an XA transaction is prepared, which XA RECOVER shows")

func (h *Holder) connect(ctx context.Context, cfg config.Endpoint) (*conn.Session, error) {
	s, err := conn.Connect(ctx, cfg)
	if err == nil {
		h.CloseLater(s)
	}
	return s, err
}

// close ends the sessions that are idle. The end of their context cuts the others.
func (h *Holder) close() {
	for len(h.idle) > 0 {
		select {
		case set := <-h.idle:
			h.sessions = append(h.sessions, set.byNode...)
		default:
		}
	}
	for _, s := range h.sessions {
		s.Close()
	}
}

// Source takes the instant of a view, by calling Freeze, and says where that stands in the log.
type Source func(context.Context, *Holder) (Point, error)

// Node is one server of a view.
type Node struct {
	*conn.Session
	Endpoint config.Endpoint
	// Supplies reports whether this node's copy of a table counts. The empty table stands for the other objects of its database.
	Supplies func(db, table string) bool
}

// CloseLater makes the end of the view close the sessions.
func (h *Holder) CloseLater(sessions ...*conn.Session) { h.sessions = append(h.sessions, sessions...) }

// Freeze opens the view on all nodes at one instant. It returns the GTID set that each had then.
func (h *Holder) Freeze(ctx context.Context, servers []Node) (executed []*binlog.GTIDSet, err error) {
	for _, node := range servers {
		if _, err := h.addNode(ctx, node); err != nil {
			return nil, err
		}
	}
	err = freeze(h.nodes)
	for _, nv := range h.nodes {
		executed = append(executed, nv.executed)
	}
	return executed, err
}

// freezeServer is the Source for a single MySQL server.
func (h *Holder) freezeServer(ctx context.Context, server config.Endpoint) (at Point, _ error) {
	server.Name = ""
	s, err := h.connect(ctx, server)
	if err != nil {
		return at, err
	}
	if err := require(s, conn.ToSnapshot...); err != nil {
		return at, err
	}
	nv, err := h.addNode(ctx, Node{Session: s, Endpoint: server, Supplies: func(string, string) bool { return true }})
	if err != nil {
		return at, err
	}
	if err := mustHaveNoXA(s); err != nil {
		return at, err
	}
	mode := ""
	nv.atInstant = func() (err error) {
		if mode, err = s.Value("SELECT @@GLOBAL.gtid_mode"); err != nil {
			return err
		}
		if at.Position, err = logEnd(s); err != nil {
			return err
		}
		return mustHaveNoXA(s)
	}
	if err := freeze(h.nodes); err != nil {
		return at, err
	}
	at.Server = s.UUID
	if mode == "ON" {
		at.Executed = nv.executed
	}
	// A file without transactions is entered at its beginning, and not after its header.
	header, err := s.Rows("SHOW BINLOG EVENTS IN " + sqltext.Quote(at.Position.File) + " LIMIT 2")
	if len(header) == 2 && header[1]["End_log_pos"] == strconv.FormatInt(at.Position.Offset, 10) {
		at.Position.Offset = binlog.FirstEvent
	}
	return at, err
}

func require(s *conn.Session, privileges ...string) error {
	err := s.Require(privileges...)
	if err != nil && !s.Broken {
		return refusal{err}
	}
	return err
}

// addNode gives a node the view's further sessions, and the session that holds its locks.
func (h *Holder) addNode(ctx context.Context, node Node) (*nodeView, error) {
	nv := &nodeView{Node: node, opts: h.opts, sessions: []*conn.Session{node.Session}}
	nv.connect = func() (*conn.Session, error) { return conn.Connect(ctx, node.Endpoint) }
	h.nodes = append(h.nodes, nv)
	for len(nv.sessions) < h.opts.Sessions {
		s, err := h.connect(ctx, node.Endpoint)
		if err != nil {
			return nil, err
		}
		nv.sessions = append(nv.sessions, s)
	}
	h.watchers.Go(func() {
		if err := panics.Catch(func() error { return nv.watchWaiters(h.life) }); err != nil {
			h.abort(err)
		}
	})
	if len(h.opts.Lock) == 0 {
		return nv, nil
	}
	locker, err := nv.connect() // the end of ctx closes it, since a request may still be using it
	if err != nil {
		return nil, err
	}
	nv.locks.locker = locker
	return nv, require(locker, "LOCK TABLES")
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

// define lists the definitions, and groups the sessions into sets.
func (h *Holder) define() (all []Definition, err error) {
	objects, err := union(h.nodes)
	if err != nil {
		return nil, err
	}
	sessions := map[*object]binlog.Session{}
	h.tables = map[sqltext.Object][]*object{}
	for n, nv := range h.nodes {
		if err := nv.readSettings(sessions); err != nil {
			return nil, err
		}
		for _, o := range nv.schema.objects {
			if name := (sqltext.Object{DB: o.db, Table: o.name}); o.kind == KindTable && nv.Supplies(o.db, o.name) {
				if h.tables[name] == nil {
					h.tables[name] = make([]*object, len(h.nodes))
				}
				h.tables[name][n] = o
			}
		}
	}
	for _, o := range byDependency(objects) {
		d := Definition{Kind: o.kind, DB: o.db, Name: o.name, SQL: o.create, Session: sessions[o], Settings: o.settings(), Volatile: o.volatile()}
		if o.broken {
			d.Fault = "this view refers to something that is gone, so no server could create it; drop or fix it"
		}
		for n, given := range h.tables[sqltext.Object{DB: o.db, Table: o.name}] {
			if given != nil && o.hasRows() {
				d.Nodes, d.Rows, d.RowSize = append(d.Nodes, n), d.Rows+given.n, max(d.RowSize, given.rowSize)
			}
			if given != nil && o.kind == KindTable && table.MayBeInexact(o.create) {
				if err := h.nodes[n].complete(&d, given, given == o); err != nil {
					return nil, err
				}
			}
		}
		all = append(all, d)
	}
	for i := range h.opts.Sessions {
		set := &sessionSet{Holder: h}
		for _, nv := range h.nodes {
			set.byNode = append(set.byNode, nv.sessions[i])
		}
		h.sessions = slices.DeleteFunc(h.sessions, func(s *conn.Session) bool { return slices.Contains(set.byNode, s) })
		h.idle <- set
	}
	return all, nil
}

// complete gives a table's definition its literals, or else a Fault. Those on later nodes must equal the first's.
func (nv *nodeView) complete(d *Definition, o *object, first bool) error {
	s, err := nv.connect()
	if err != nil {
		return err
	}
	defer s.Close()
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
		d.Fault = fmt.Sprintf("it has no owner, and is defined differently on %s than on another node; make them alike", nv)
	}
	return o.mustBeUnchanged(s)
}

// readSettings gives each object the session in which its definition means what it does here.
func (nv *nodeView) readSettings(sessions map[*object]binlog.Session) error {
	rows, err := nv.Rows("SELECT collation_name AS name, id AS id, is_default = 'Yes' AND character_set_name = 'utf8mb4' AS mb4 FROM information_schema.collations")
	if err != nil {
		return err
	}
	ids, utf8mb4 := map[string]int{}, 0
	for _, r := range rows {
		ids[r["name"]], _ = strconv.Atoi(r["id"])
		if r["mb4"] == "1" {
			utf8mb4 = ids[r["name"]]
		}
	}
	for _, o := range nv.schema.objects {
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
	return release(nv.Session)
}
