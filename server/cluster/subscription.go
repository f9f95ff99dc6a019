package cluster

import (
	"cmp"
	"errors"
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
			return subscriptionOf(row), nil
		}
	}
	return nil, err
}

func subscriptionOf(row conn.Row) *Subscription {
	link := &Subscription{Channel: row["Channel_Name"], Status: row}
	link.Stopped = row["Replica_IO_Running"] == "No" || row["Replica_SQL_Running"] == "No"
	switch fault := cmp.Or(row["Last_SQL_Error"], row["Last_IO_Error"]); {
	case link.Stopped && fault != "":
		link.Trouble = "its replication has stopped (" + fault + "); fix that, and start it again"
	case link.Stopped:
		link.Trouble = "its replication is stopped; start it again"
	case row["Replica_IO_Running"] != "Yes":
		link.Trouble = "it is still connecting to binweave (" + cmp.Or(fault, "no error yet") + "); check advertise in the configuration"
	}
	return link
}

// ApplierFaults lists the settings under which a server leaves out part of the global
// log without an error. link is its subscription, or nil if it has none yet.
func ApplierFaults(s *conn.Session, link *Subscription) ([]conn.ApplierFault, error) {
	var status conn.Row
	if link != nil {
		status = link.Status
	} else if s.Version >= 80000 {
		// An error leaves the filters to be found once there is a subscription.
		rule, _ := s.Value("SELECT filter_rule FROM performance_schema.replication_applier_global_filters WHERE filter_rule <> ''")
		status = conn.Row{"Replicate_Global": rule}
	}
	return s.ApplierFaults(status)
}

// MustApplyAll is ApplierFaults as an error.
func MustApplyAll(s *conn.Session, link *Subscription) error {
	faults, err := ApplierFaults(s, link)
	for _, f := range faults {
		err = errors.Join(err, fmt.Errorf("%s would have rows missing: %s; `binweave check` shows how to change that", s, f.Problem))
	}
	return err
}

// MustMissNothing fails unless a node will get every transaction of the log, and count each as executed.
// link is its subscription, or nil for a node that only supplies its own.
func (c *Cluster) MustMissNothing(s *conn.Session, link *Subscription) error {
	if link != nil {
		if link.Stopped {
			return link.Fault(s)
		}
		if err := MustApplyAll(s, link); err != nil {
			return err
		}
	}
	return c.MustClaimAll(s)
}
