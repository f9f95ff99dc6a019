package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/server/cluster"
)

// nodeAccounts is the accounts of one node.
type nodeAccounts struct {
	channel string
	// series is its MySQL version without the patch level.
	series   int
	accounts []cluster.Account
}

// accountDifference says how one node's account differs. It never holds a hash.
type accountDifference struct{ channel, problem string }

// catchUpWait bounds the wait for a node to apply the others' account statements.
const catchUpWait = 2 * time.Second

const accountFix = "/* on one node, drop the account with DROP USER IF EXISTS, and create it again with its grants */"

// compareAccounts holds each account against that of the first node which has it. Two release
// series print one account differently, so between them it only looks for missing accounts.
func compareAccounts(nodes []nodeAccounts) (all []accountDifference) {
	byName := map[string][]*cluster.Account{}
	for i, n := range nodes {
		for _, a := range n.accounts {
			if byName[a.String()] == nil {
				byName[a.String()] = make([]*cluster.Account, len(nodes))
			}
			byName[a.String()][i] = &a
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		copies := byName[name]
		first := slices.IndexFunc(copies, func(a *cluster.Account) bool { return a != nil })
		for i, a := range copies {
			here := nodes[i].channel
			if a == nil {
				all = append(all, accountDifference{here, fmt.Sprintf("account %s is on %s, and missing on %s", name, nodes[first].channel, here)})
				continue
			}
			model := first
			for copies[model] == nil || nodes[model].series != nodes[i].series {
				model++
			}
			if parts := differingParts(a, copies[model]); len(parts) > 0 {
				all = append(all, accountDifference{here, fmt.Sprintf("account %s differs between %s and %s in its %s", name, nodes[model].channel, here, strings.Join(parts, ", "))})
			}
		}
	}
	return all
}

func differingParts(a, b *cluster.Account) (parts []string) {
	note := func(part string, differs bool) {
		if differs {
			parts = append(parts, part)
		}
	}
	x, y := a.Definition.Accounts[0], b.Definition.Accounts[0]
	// Two salted hashes of one password differ too, so they tell nothing.
	salted := (x.Plugin == "caching_sha2_password" || x.Plugin == "sha256_password") && x.Hash != "" && y.Hash != ""
	note("authentication plugin", x.Plugin != y.Plugin)
	note("password", x.Plugin == y.Plugin && x.Hash != y.Hash && !salted)
	note("lock or other options", a.Definition.Options != b.Definition.Options)
	note("default roles", a.Definition.DefaultRoles != b.Definition.DefaultRoles)
	note("grants", !slices.Equal(a.Grants, b.Grants))
	return parts
}

func (n *nodeCheck) readAccounts(c *cluster.Cluster) error {
	accounts, err := c.Accounts(n.session)
	switch {
	case err == nil:
		n.accounts = &nodeAccounts{n.Name, n.session.Version / 100, accounts}
	case !n.session.Broken:
		n.report(LevelWarning, "accounts", "", "its accounts are not compared with the other nodes': %v", err)
		return nil
	}
	return err
}

func checkAccounts(checks []*nodeCheck) {
	var nodes []nodeAccounts
	byName := map[string]*nodeCheck{}
	for _, n := range checks {
		if n.accounts != nil {
			nodes, byName[n.Name] = append(nodes, *n.accounts), n
		}
	}
	for _, d := range compareAccounts(nodes) {
		byName[d.channel].report(LevelWarning, "accounts", accountFix, "%s", d.problem)
	}
}

// noteAccounts compares the accounts of the nodes that are set up, once each has applied what the others had.
func noteAccounts(ctx context.Context, c *cluster.Cluster, outcomes []Outcome) {
	var nodes []nodeAccounts
	byName := map[string]*Outcome{}
	for i := range outcomes {
		o := &outcomes[i]
		if o.Error != "" {
			continue
		}
		if accounts, err := settledAccounts(ctx, c, o.Channel); err != nil {
			o.Accounts = append(o.Accounts, fmt.Sprintf("the accounts of %s are not compared: %v", o.Channel, err))
		} else {
			nodes, byName[o.Channel] = append(nodes, accounts), o
		}
	}
	for _, d := range compareAccounts(nodes) {
		byName[d.channel].Accounts = append(byName[d.channel].Accounts, d.problem)
	}
}

func settledAccounts(ctx context.Context, c *cluster.Cluster, channel string) (n nodeAccounts, _ error) {
	node, err := c.Find(channel)
	if err != nil {
		return n, err
	}
	s, err := conn.Connect(ctx, node.Endpoint())
	if err != nil {
		return n, err
	}
	defer s.Close()
	if c.Log != nil {
		ctx, cancel := context.WithTimeout(ctx, catchUpWait)
		defer cancel()
		_ = c.CatchUp(ctx, s) // a node that is behind is compared as it is
	}
	accounts, err := c.Accounts(s)
	return nodeAccounts{channel, s.Version / 100, accounts}, err
}
