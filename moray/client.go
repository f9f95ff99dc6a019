package moray

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/flow"
	"github.com/binweave/binweave/moray/internal/roster"
	"github.com/binweave/binweave/moray/internal/store"
)

// Client looks at flows and gives them commands, through their store, whether or
// not a worker runs. Its methods take a flow's name in any letter case.
type Client struct {
	file  string
	cfg   *config.Moray
	store *store.Store
	// Unread says why the file's flows are skipped, if they are.
	Unread error
}

// FindConfig returns the usual file or, if that is missing or a server's, a moray.yaml beside it.
func FindConfig(usual string) string { return config.FindMoray(usual) }

// Open returns a client of a configuration file's store.
func Open(file string) (*Client, error) {
	cfg, err := config.LoadMorayClient(file)
	if err != nil {
		if cfg, _ = config.LoadMorayStore(file); cfg == nil {
			return nil, err
		}
	}
	return &Client{file, cfg, store.Open(cfg.Store, cfg.DataDir), err}, nil
}

// Close ends the client's connection.
func (c *Client) Close() { c.store.Close() }

// Status is how the flows and their workers are doing.
type Status struct {
	Flows   []FlowStatus    `json:"flows"`
	Workers []roster.Worker `json:"workers"`
}

// FlowStatus is how a flow is doing. docs/moray-operation.md describes the fields.
type FlowStatus struct {
	Name string `json:"name"`
	// Worker is empty while none holds the flow.
	Worker string `json:"worker"`
	flow.Status
	// Skip is the GTID set that the flow has been told to leave out.
	Skip string `json:"skip,omitempty"`
}

// Status returns that of one flow or, for "", of all.
func (c *Client) Status(ctx context.Context, name string) (Status, error) {
	s := Status{Flows: []FlowStatus{}, Workers: []roster.Worker{}}
	r, err := roster.Read(ctx, c.store)
	if err != nil {
		return s, err
	}
	names := c.names(r)
	if name != "" {
		if name, err = find(names, name); err != nil {
			return s, err
		}
		names = []string{name}
	}
	for _, name := range names {
		s.Flows = append(s.Flows, describe(name, r.Entry(name)))
	}
	s.Workers = slices.AppendSeq(s.Workers, maps.Values(r.Workers))
	slices.SortFunc(s.Workers, func(a, b roster.Worker) int { return cmp.Compare(a.Name, b.Name) })
	return s, nil
}

func describe(name string, e *roster.Entry) FlowStatus {
	s := FlowStatus{Name: name, Status: e.Status()}
	if e.Holder != nil {
		s.Worker = e.Holder.Worker
	}
	s.Skip = e.Skipped().String()
	return s
}

// names lists the flows that the file or the store defines, and those that are still stopping.
func (c *Client) names(r *roster.Roster) (names []string) {
	for name, e := range r.Flows {
		if e.Definition != nil || e.Holder != nil {
			names = append(names, name)
		}
	}
	for _, f := range c.cfg.Flows {
		names = append(names, f.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var errNoFlow = errors.New("there is no flow")

func find(names []string, typed string) (string, error) {
	typed = strings.TrimSpace(typed)
	if slices.Contains(names, typed) {
		return typed, nil
	} else if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, typed) }); i >= 0 {
		return names[i], nil
	} else if len(names) == 0 {
		return "", fmt.Errorf("%w %q, nor any other; check --config", errNoFlow, typed)
	}
	return "", fmt.Errorf("%w %q; the flows are: %s", errNoFlow, typed, strings.Join(names, ", "))
}

func (c *Client) lookUp(ctx context.Context, typed string) (name string, e *roster.Entry, err error) {
	r, err := roster.Read(ctx, c.store)
	if err == nil {
		name, err = find(c.names(r), typed)
	}
	if err != nil {
		return "", nil, err
	}
	return name, r.Entry(name), nil
}

// Conflict is an entry of a conflict log. docs/moray-operation.md describes the fields.
type Conflict = change.Conflict

// Conflicts passes on what a flow has logged in this data directory, oldest first.
func (c *Client) Conflicts(ctx context.Context, name string, each func(Conflict) error) error {
	// A flow of the file needs no store.
	found, err := find(c.names(&roster.Roster{}), name)
	if err != nil {
		if found, _, err = c.lookUp(ctx, name); err != nil {
			return err
		}
	}
	return flow.Conflicts(c.cfg.DataDir, found, func(conflict Conflict) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return each(conflict)
	})
}
