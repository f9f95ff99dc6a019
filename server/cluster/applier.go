package cluster

import (
	"errors"
	"fmt"

	"github.com/binweave/binweave/internal/mysql/conn"
)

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
