package cluster

import (
	"cmp"
	"fmt"
	"net"

	"github.com/binweave/binweave/internal/mysql/conn"
)

// SubscriptionChannel is the replication channel by which `binweave setup` has a node follow the log.
const SubscriptionChannel = "binweave"

// Subscription is a server's replication from the global log.
type Subscription struct {
	Channel string
	// Trouble says what is wrong with it. Stopped is set if that will not pass by itself.
	Trouble string
	Stopped bool
	// Status is its row of SHOW REPLICA STATUS, in the column names of MySQL 8.4.
	Status conn.Row
}

// Fault is Trouble as an error of the server that has the subscription.
func (link *Subscription) Fault(s *conn.Session) error {
	return fmt.Errorf("%s does not apply the global log: %s", s, link.Trouble)
}

// Subscription returns nil for a server that has none.
func (c *Cluster) Subscription(s *conn.Session) (*Subscription, error) {
	rows, err := s.ReplicaStatus()
	for _, row := range rows {
		if row["Channel_Name"] == SubscriptionChannel || row["Source_UUID"] == c.UUID.String() ||
			net.JoinHostPort(row["Source_Host"], row["Source_Port"]) == c.Config.Advertise {
			return describe(row), nil
		}
	}
	return nil, err
}

func describe(row conn.Row) *Subscription {
	link := &Subscription{Channel: row["Channel_Name"], Status: row}
	link.Stopped = row["Replica_IO_Running"] == "No" || row["Replica_SQL_Running"] == "No"
	switch fault := cmp.Or(row["Last_SQL_Error"], row["Last_IO_Error"]); {
	case link.Stopped && fault != "":
		link.Trouble = "its replication has stopped (" + fault + "); mend that, and start it again"
	case link.Stopped:
		link.Trouble = "its replication is stopped; start it again"
	case row["Replica_IO_Running"] != "Yes":
		link.Trouble = "it is still connecting to binweave (" + cmp.Or(fault, "no error yet") + "); check advertise in the configuration"
	}
	return link
}
