package merge

import (
	"context"
	"strings"
)

// A handoff lifts the fences that it makes needless, but an implicit owner changes without one.
// So the merger remembers, for each member, the databases in which its node may be fenced from too much.

// FenceReview asks for one node's fences in one database to be compared with the owners.
type FenceReview struct {
	// Number is how many transactions the log had at the latest change.
	Number int64 `json:"number"`
	// Ended is set if the database itself has lost its implicit owner.
	Ended bool `json:"ended,omitempty"`
}

// requestReviews takes the changes of owner that are about to be committed.
func (c *cluster) requestReviews(changes []change, number int64) {
	isImplicit := func(o *Owner) bool { return o != nil && o.Implicit }
	for _, change := range changes {
		u := change.unit
		ended := u.Table == "" && isImplicit(change.was)
		inImplicit := u.Table != "" && (isImplicit(change.was) || isImplicit(c.owners.chain(u)) || isImplicit(c.owners.chains[u.DB][""]))
		if !ended && !inImplicit {
			continue
		}
		for channel := range c.members.all {
			key := channel + "\x00" + u.DB
			c.reviews.put(key, FenceReview{number, ended || c.reviews.all[key].Ended})
		}
	}
}

// FenceReviews returns the reviews that are due on a channel's node, by database.
func (m *Merger) FenceReviews(channel string) map[string]FenceReview {
	m.mu.RLock()
	defer m.mu.RUnlock()
	due := map[string]FenceReview{}
	for key, review := range m.published.reviews {
		if db, found := strings.CutPrefix(key, channel+"\x00"); found {
			due[db] = review
		}
	}
	return due
}

// FencesReviewed ends reviews, but for those that have been requested anew.
func (m *Merger) FencesReviewed(ctx context.Context, channel string, done map[string]FenceReview) error {
	return m.do(ctx, func() error {
		for db, review := range done {
			if key := channel + "\x00" + db; m.cluster.reviews.all[key] == review {
				m.cluster.reviews.remove(key)
			}
		}
		return nil
	})
}
