package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/pause"
	"github.com/binweave/binweave/server/cluster"
	"github.com/binweave/binweave/server/cluster/seed"
)

// ReplicaRequest asks for an empty server to become a replica.
type ReplicaRequest struct {
	seed.Request
	Target config.Channel `json:"target"`
}

// AddReplica loads a snapshot into an empty server, and has that follow the global log. It passes the progress to emit.
func AddReplica(ctx context.Context, c *cluster.Cluster, req ReplicaRequest, emit func(seed.Piece) error) error {
	user, err := subscriber(c.Config)
	if err != nil {
		return err
	}
	req.Target.Name = ""
	s, err := conn.Connect(ctx, req.Target.Endpoint())
	if err != nil {
		return err
	}
	defer s.Close()
	if err := mustReach(c.Config, s, req.Target.Host); err != nil {
		return err
	}
	if err := prepareReplica(ctx, c, s); err != nil {
		return err
	}
	s.Timeout = 0
	if err := seed.Load(ctx, c, req.Request, s, emit); err != nil {
		return err
	}
	n := setup{cluster: c, user: user, session: s}
	if err := n.subscribe(cluster.Node{Channel: req.Target}, nil); err != nil {
		return fmt.Errorf("the data is loaded, but replication is not set up: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	return awaitSubscription(ctx, c, s)
}

// prepareReplica refuses a server that holds anything, and gives an empty one GTIDs and a server_id of its own.
func prepareReplica(ctx context.Context, c *cluster.Cluster, s *conn.Session) error {
	if err := s.Require("SELECT", "CREATE", "INSERT", "SUPER"); err != nil {
		return err
	}
	if databases, err := s.Databases(); err != nil {
		return err
	} else if len(databases) > 0 {
		return fmt.Errorf("%s is not empty, and nothing is overwritten: it has %s; name an empty server", s, strings.Join(databases, ", "))
	}
	if sources, err := s.ReplicaStatus(); err != nil {
		return err
	} else if len(sources) > 0 {
		return fmt.Errorf("%s is a replica already; run there: %s; %s ALL;", s, s.Spell("STOP REPLICA"), s.Spell("RESET REPLICA"))
	}
	executed, err := s.Executed()
	if err != nil {
		return err
	}
	if !executed.IsEmpty() && s.Version < 80000 || executed.Minus(c.Head()).Count() < executed.Count() {
		return fmt.Errorf("%s has executed GTIDs, and so cannot take the snapshot's; run RESET BINARY LOGS AND GTIDS there, or before MySQL 8.2 RESET MASTER", s)
	}
	taken, err := serverIDs(ctx, c, s)
	if err := errors.Join(err, cluster.MustApplyAll(s, nil)); err != nil {
		return err
	}
	variables, err := s.GlobalVariables("gtid_mode", "server_id")
	if err != nil {
		return err
	}
	n := nodeCheck{session: s, variables: variables}
	var steps []string
	if variables["gtid_mode"] != "ON" {
		steps = n.stepsToGTIDs()
	}
	if slices.Contains(taken, variables["server_id"]) {
		steps = append(steps, n.setOwnServerID())
	}
	if len(steps) > 0 && s.Version < 80000 { // it would forget them at a restart
		return fmt.Errorf("%s needs gtid_mode=ON and a server_id of its own; run there: %s", s, strings.Join(steps, " "))
	}
	return s.Exec(steps...)
}

// serverIDs lists the ids that a new replica must not have. MySQL 8 gives every new server the id 1.
func serverIDs(ctx context.Context, c *cluster.Cluster, replica *conn.Session) ([]string, error) {
	ids := []string{"0", "1", fmt.Sprint(c.Config.ServerID)}
	sources, err := c.OpenSources(ctx, conn.ToSnapshot)
	if err != nil {
		return nil, err
	}
	defer sources.Close()
	for _, s := range sources.All {
		if s.UUID == replica.UUID {
			return nil, fmt.Errorf("%s has the server_uuid of %s; name another server, or delete its auto.cnf and restart it", replica, s)
		}
		id, err := s.Value("SELECT @@server_id")
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// awaitSubscription returns once a server's subscription has connected, and fails if it stops or ctx ends.
func awaitSubscription(ctx context.Context, c *cluster.Cluster, s *conn.Session) error {
	for {
		link, err := c.Subscription(s)
		if link == nil || link.Trouble == "" {
			return err
		}
		if link.Stopped || !pause.For(ctx, 20*time.Millisecond) {
			return link.Fault(s)
		}
	}
}
