package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/internal/mysql/sqltext"
)

// SubscriptionChannel is the replication channel by which `binweave setup` has a node follow the log.
const SubscriptionChannel = "binweave"

// Subscription is a server's replication from the global log.
type Subscription struct {
	Channel string
	// Trouble says what is wrong with it, and what to do. Stopped is set if that will not pass by itself.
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
			return subscriptionOf(s, row), nil
		}
	}
	return nil, err
}

func subscriptionOf(s *conn.Session, row conn.Row) *Subscription {
	link := &Subscription{Channel: row["Channel_Name"], Status: row}
	link.Stopped = row["Replica_IO_Running"] == "No" || row["Replica_SQL_Running"] == "No"
	start := "run there: " + s.Spell("START REPLICA") + " FOR CHANNEL " + sqltext.Quote(link.Channel)
	switch receiverError := row["Last_IO_Error"]; {
	case link.Stopped && row["Last_SQL_Error"] != "":
		link.Trouble = "its replication has stopped (" + link.applierError(s) + "); repair there what the error names, " + repairThroughFence + ", and then " + start
	case link.Stopped && strings.Contains(receiverError, "purged"):
		link.Trouble = "its replication has stopped (" + receiverError + "); rebuild the node from `binweave snapshot`, and run `binweave setup`"
	case link.Stopped && receiverError != "":
		link.Trouble = "its replication has stopped (" + receiverError + "); fix that, and then " + start
	case link.Stopped:
		link.Trouble = "its replication is stopped; " + start
	case row["Replica_IO_Running"] != "Yes":
		link.Trouble = "it is still connecting to binweave (" + cmp.Or(receiverError, "no error yet") + "); check advertise in the configuration, and run `binweave setup`"
	}
	return link
}

// credentials matches the rest of an account statement that an error quotes, where a password or its hash follows.
var credentials = regexp.MustCompile(`(?is)\b(IDENTIFIED\s+(?:BY|WITH)|SET\s+PASSWORD)\b.*`)

func withoutCredentials(message string) string {
	return credentials.ReplaceAllString(message, "$1 …")
}

// applierError returns the error of the worker that failed first. With several workers, the replica's status only says that one has.
func (link *Subscription) applierError(s *conn.Session) string {
	const stoppedAfterAnother = "3030"
	// An account that may not read this table still gets what the status says.
	worker, _ := s.Row("SELECT last_error_number AS number, last_error_message AS message FROM performance_schema.replication_applier_status_by_worker " +
		"WHERE last_error_number <> 0 AND channel_name = " + sqltext.Quote(link.Channel) + " ORDER BY last_error_number = " + stoppedAfterAnother + ", last_error_timestamp")
	message := withoutCredentials(cmp.Or(worker["message"], link.Status["Last_SQL_Error"]))
	return "error " + cmp.Or(worker["number"], link.Status["Last_SQL_Errno"]) + ": " + message
}

// LagRemedy says what to do about a subscription that runs, and has yet to apply some transactions.
func (link *Subscription) LagRemedy(missing *binlog.GTIDSet) string {
	if delay := link.Status["SQL_Delay"]; delay != "" && delay != "0" {
		return "its replication is set to wait " + delay + " seconds; `binweave check` shows how to change that"
	}
	if received, err := binlog.ParseGTIDSet(link.Status["Retrieved_Gtid_Set"]); err == nil && missing.Minus(received).Count() == missing.Count() {
		return "it has received none of them whole, so check its link to binweave"
	}
	return "look in SHOW PROCESSLIST there for a lock or a large transaction that holds its applier up"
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
