package preflight

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
	"github.com/binweave/binweave/seqevent"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/handoff"
)

// sequenceTable is logged, so that the node's own standbys get it too.
var sequenceTable = []string{
	"CREATE DATABASE IF NOT EXISTS binweave",
	`CREATE TABLE IF NOT EXISTS binweave.sequence_events (
  seq       BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  action    ENUM('lock','unlock') NOT NULL,
  db        VARCHAR(64) NOT NULL,
  tbl       VARCHAR(64) NOT NULL DEFAULT '',
  after_seq BIGINT UNSIGNED NOT NULL DEFAULT 0,
  note      VARCHAR(255) NOT NULL DEFAULT ''
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin`,
}

const wantedColumns = "seq, action, db, tbl, after_seq, note"

// sequenceColumns is empty if there is no sequence table.
func sequenceColumns(s *conn.Session) (string, error) {
	columns, err := s.Column("SHOW COLUMNS FROM binweave.sequence_events")
	if conn.Gone(err) {
		err = nil
	}
	return strings.ToLower(strings.Join(columns, ", ")), err
}

// Outcome is what Setup did on one node, or would do.
type Outcome struct {
	Channel string `json:"channel"`
	// Statements hold no password.
	Statements []string `json:"statements"`
	Error      string   `json:"error"`
	// Adopted lists the databases that the node now owns as their writer, and Unclear those that it has and that are left without an owner.
	Adopted []string `json:"adopted,omitempty"`
	Unclear []string `json:"unclear,omitempty"`
	// Copied lists the databases in which it has got other nodes' data.
	Copied []string `json:"copied,omitempty"`
	// Accounts says which of its accounts differ from another node's.
	Accounts []string `json:"accounts,omitempty"`
}

// connectWait bounds the wait for a new subscription to connect and start applying.
const connectWait = 10 * time.Second

// Setup gives each node that has a connection the sequence table and a
// subscription to the global log, unless it has them, and each database to its
// writer. Before that it copies the data that the log cannot bring. With onlyPrint it changes nothing. The mover is nil while no server runs.
func Setup(ctx context.Context, c *cluster.Cluster, mover *handoff.Mover, onlyPrint bool) (all []Outcome, err error) {
	user, err := subscriber(c.Config)
	if err != nil {
		return nil, err
	}
	var copied map[string][]string
	if onlyPrint {
		err = mustNeedNoExchange(ctx, c)
	} else {
		copied, err = exchangeData(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	adopts := mover != nil && !onlyPrint
	var unowned map[string][]string
	if adopts { // once the nodes subscribe, each has every database
		unowned = findHolders(ctx, c)
		maps.DeleteFunc(unowned, func(db string, _ []string) bool { return hasOwner(c, db) })
	}
	for _, node := range c.Nodes() {
		if node.Host == "" {
			continue
		}
		n := setup{cluster: c, mover: mover, user: user, onlyPrint: onlyPrint, Outcome: Outcome{Channel: node.Name, Statements: []string{}, Copied: copied[node.Name]}}
		if err := n.run(ctx, node); err != nil {
			n.Error = err.Error()
		}
		all = append(all, n.Outcome)
	}
	if !onlyPrint {
		noteAccounts(ctx, c, all)
	}
	if !adopts {
		return all, nil
	}
	if len(unowned) > 0 {
		if err := Adopt(ctx, c, unowned); err != nil {
			return nil, fmt.Errorf("cannot give the databases to their writers: %w; run this again", err)
		}
	}
	for i := range all {
		if o := &all[i]; o.Error == "" && len(unowned) > 0 {
			o.noteOwners(c, unowned)
			if err := raiseFences(ctx, c, mover, o.Channel); err != nil {
				o.Error = err.Error()
			}
		}
	}
	return all, nil
}

// noteOwners takes the holders of the databases that had no owner before.
func (o *Outcome) noteOwners(c *cluster.Cluster, holders map[string][]string) {
	for _, db := range slices.Sorted(maps.Keys(holders)) {
		owner, owned := c.Merger.Owner(seqevent.Unit{DB: db})
		if owned && owner.Channel == o.Channel {
			o.Adopted = append(o.Adopted, db)
		} else if !owned && slices.Contains(holders[db], o.Channel) && !c.Config.IsUnmanaged(db, c.Merger.FoldsCase(o.Channel)) {
			o.Unclear = append(o.Unclear, db)
		}
	}
}

func raiseFences(ctx context.Context, c *cluster.Cluster, mover *handoff.Mover, channel string) error {
	node, err := c.Find(channel)
	if err != nil {
		return err
	}
	s, err := conn.Connect(ctx, node.Endpoint())
	if err != nil {
		return err
	}
	defer s.Close()
	return mover.RaiseMissingFences(ctx, s)
}

// subscriber is the user that nodes log in as: the first replica with a password, or else an admin.
func subscriber(cfg *config.Config) (config.User, error) {
	for _, role := range []string{config.RoleReplica, config.RoleAdmin} {
		if i := slices.IndexFunc(cfg.Users, func(u config.User) bool { return u.Role == role && u.Password != "" }); i >= 0 {
			if user := cfg.Users[i]; len(user.Password) > 32 {
				return user, fmt.Errorf("nodes log in as user %s, and MySQL's replication takes a password of at most 32 bytes; shorten it", user.Name)
			}
			return cfg.Users[i], nil
		}
	}
	return config.User{}, errors.New("the nodes need a user to log in as; add one with role: replica and a password, not a hash, to the configuration")
}

type setup struct {
	Outcome
	cluster   *cluster.Cluster
	mover     *handoff.Mover
	user      config.User
	onlyPrint bool
	session   *conn.Session
}

func (n *setup) do(statements ...string) error {
	n.Statements = append(n.Statements, statements...)
	if n.onlyPrint {
		return nil
	}
	return n.session.Exec(statements...)
}

func (n *setup) run(ctx context.Context, node cluster.Node) (err error) {
	if node, err = n.adoptPromoted(ctx, node); err != nil || n.onlyPrint && len(n.Statements) > 0 {
		return err
	}
	if node.Trouble != "" && !n.onlyPrint {
		return fmt.Errorf("node %s is not set up, since its channel does not merge: %s", node.Name, node.Trouble)
	}
	if n.session, err = conn.Connect(ctx, node.Endpoint()); err != nil {
		return err
	}
	s := n.session
	defer s.Close()
	var columns string
	var link *cluster.Subscription
	// Whoever prints the SQL may be the only one allowed to run it.
	if err = s.Require("SELECT", "CREATE", "SUPER"); err == nil {
		if columns, err = sequenceColumns(s); err == nil {
			link, err = n.cluster.Subscription(s)
		}
	}
	if err != nil && (!n.onlyPrint || s.Broken) {
		return err
	}
	if !n.onlyPrint {
		if err := cluster.MustApplyAll(s, link); err != nil {
			return err
		}
	}
	if columns == "" {
		if err := n.do(sequenceTable...); err != nil {
			return err
		}
	}
	if n.mover != nil && !n.onlyPrint {
		if err := n.mover.RaiseMissingFences(ctx, s); err != nil {
			return err
		}
	}
	if link == nil || link.Trouble != "" && (link.Stopped || n.cluster.Log != nil) {
		if err := n.subscribe(node, link); err != nil {
			return err
		}
	}
	if n.onlyPrint || n.cluster.Log == nil {
		return nil
	}
	if err := n.await(ctx); err != nil || link != nil && len(node.Standbys) == 0 {
		return err
	}
	// A standby has the triggers that reached its primary by replication, and not their unlogged removal.
	lifted, err := n.mover.Lift(ctx, s)
	n.Statements = append(n.Statements, lifted...)
	if open := n.cluster.Merger.Status(node.Name).Prepared; err != nil && len(open) > 0 {
		err = fmt.Errorf("%w; a prepared XA transaction keeps a fence from lifting: end %s there, and run this again", err, strings.Join(slices.Sorted(maps.Keys(open)), " and "))
	}
	return errors.Join(err, n.mover.RaiseMissingFences(ctx, s)) // for what it has only now applied
}

// mustReach fails if the advertised address cannot be right for a server on a host.
func mustReach(cfg *config.Config, s *conn.Session, serverHost string) error {
	host, _, _ := net.SplitHostPort(cfg.Advertise) // Load has checked it
	if net.ParseIP(host).IsUnspecified() || config.IsLoopback(host) && !config.IsLoopback(serverHost) {
		return fmt.Errorf("%s cannot reach binweave at %s; set advertise in the configuration to an address of listen that it can", s, cfg.Advertise)
	}
	return nil
}

func (n *setup) subscribe(node cluster.Node, old *cluster.Subscription) error {
	s, cfg := n.session, n.cluster.Config
	host, port, _ := net.SplitHostPort(cfg.Advertise) // Load has checked it
	if err := mustReach(cfg, s, node.Host); err != nil {
		return err
	}
	name, err := n.channelName(old)
	if err != nil {
		return err
	}
	which := " FOR CHANNEL " + sqltext.Quote(name)
	if old != nil {
		if err := n.do(s.Spell("STOP REPLICA") + which); err != nil {
			return err
		}
	}
	options := "SOURCE_AUTO_POSITION = 1, SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 2000000000, SOURCE_HEARTBEAT_PERIOD = 5"
	if cfg.RequireTLS || !config.IsLoopback(host) {
		options += ", SOURCE_SSL = 1"
	} else if s.Version >= 80000 {
		options += ", GET_SOURCE_PUBLIC_KEY = 1"
	}
	change := func(password string) string {
		return fmt.Sprintf(s.Spell("CHANGE REPLICATION SOURCE TO SOURCE_HOST = %s, SOURCE_PORT = %s, SOURCE_USER = %s, SOURCE_PASSWORD = %s,\n  "+options),
			sqltext.Quote(host), port, sqltext.Quote(n.user.Name), sqltext.Quote(password)) + which
	}
	n.Statements = append(n.Statements, change("<password>"))
	if !n.onlyPrint {
		if err := s.Exec(change(string(n.user.Password))); conn.Failed(err, mysql.ER_PARSE_ERROR, mysql.ER_WRONG_VALUE) {
			return fmt.Errorf("%s does not take the name or password of user %s; use printable characters only", s, n.user.Name) // its words would quote them
		} else if err != nil {
			return err
		}
		// MySQL 5.7 shows its filters only now.
		link, err := n.cluster.Subscription(s)
		if err == nil {
			err = cluster.MustApplyAll(s, link)
		}
		if err != nil {
			return err
		}
	}
	return n.do(s.Spell("START REPLICA") + which)
}

// channelName picks the node's replication channel. MySQL 5.7 by default has only the nameless one.
func (n *setup) channelName(old *cluster.Subscription) (string, error) {
	s := n.session
	if old != nil {
		return old.Channel, nil
	} else if s.Version >= 80000 {
		return cluster.SubscriptionChannel, nil
	}
	if named, err := s.Value("SELECT @@master_info_repository = 'TABLE' AND @@relay_log_info_repository = 'TABLE'"); named != "0" {
		return cluster.SubscriptionChannel, err
	}
	if others, _ := s.ReplicaStatus(); len(others) > 0 { // an account that may not see it may not change it either
		return "", fmt.Errorf("%s replicates from %s already; for a second source, set master_info_repository and relay_log_info_repository to TABLE in its my.cnf", s, others[0]["Source_Host"])
	}
	return "", nil
}

// await fails if the subscription does not connect, or stops soon. A node may take longer to catch up.
func (n *setup) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	// A channel that is about to halt does so here.
	err := n.cluster.Drain(ctx, n.session)
	if err == nil { // otherwise the server has it join once it has merged the node's history
		err = n.cluster.Merger.Join(ctx, n.Channel)
	}
	if err != nil && ctx.Err() == nil {
		return err
	}
	if err := n.cluster.MustClaimAll(n.session); err != nil {
		return err
	}
	if err := n.cluster.CatchUp(ctx, n.session); err != nil && !errors.Is(err, cluster.ErrBehind) {
		return err
	}
	return awaitSubscription(ctx, n.cluster, n.session)
}
