package forward

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	globalsMaxAge  = 30 * time.Second
	globalsTimeout = 2 * time.Second
)

// weakestFirst orders the values of the variables that say what the log holds.
// The global log can promise only what every node does.
var weakestFirst = map[string][]string{
	"binlog_format":            {"STATEMENT", "MIXED", "ROW"},
	"binlog_row_image":         {"MINIMAL", "NOBLOB", "FULL"},
	"binlog_row_metadata":      {"MINIMAL", "FULL"},
	"binlog_row_value_options": {"PARTIAL_JSON", ""},
}

// Globals knows the variables whose values depend on the nodes. Any number of
// goroutines may use it.
type Globals struct {
	Nodes Nodes
	// Defaults has every such variable, with the value for a node that lacks it
	// and for when no node has answered.
	Defaults map[string]string

	mu       sync.Mutex
	asked    time.Time
	channels []string
	known    map[string]map[string]string // by channel; kept while a node is down
}

// Get returns the weakest of the nodes' values, or where they have no order, the first node's.
func (g *Globals) Get(ctx context.Context, name string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if members := g.Nodes.Members(); time.Since(g.asked) > globalsMaxAge || !slices.Equal(members, g.channels) {
		g.refresh(context.WithoutCancel(ctx), members)
	}
	var values []string
	for _, channel := range g.channels {
		if known := g.known[channel]; known != nil {
			values = append(values, known[name])
		}
	}
	if len(values) == 0 {
		return g.Defaults[name]
	}
	order := weakestFirst[name]
	return slices.MinFunc(values, func(a, b string) int { return slices.Index(order, a) - slices.Index(order, b) })
}

func (g *Globals) refresh(ctx context.Context, channels []string) {
	ctx, cancel := context.WithTimeout(ctx, globalsTimeout)
	defer cancel()
	answers := make([]map[string]string, len(channels))
	var asking sync.WaitGroup
	for i, channel := range channels {
		answers[i] = g.known[channel]
		asking.Go(func() {
			s := Session{Nodes: g.Nodes}
			defer s.Close()
			// A node that does not answer keeps the values that it last gave.
			_ = s.on(ctx, channel, func(l *link) error {
				values, err := l.GlobalVariables(slices.Collect(maps.Keys(g.Defaults))...)
				if err == nil {
					answers[i] = maps.Clone(g.Defaults)
					maps.Copy(answers[i], values)
				}
				return err
			})
		})
	}
	asking.Wait()
	g.asked, g.channels, g.known = time.Now(), channels, map[string]map[string]string{}
	for i, channel := range channels {
		g.known[channel] = answers[i]
	}
}
