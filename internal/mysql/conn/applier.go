package conn

import (
	"fmt"
	"strings"
)

// ApplierFault is a setting under which a replica counts a transaction as executed,
// and logs it so, though it has left out some of its changes.
type ApplierFault struct {
	Problem string
	// Variable is to be set to Value. If it is empty, Options must leave my.cnf.
	Variable, Value, Options string
}

// ApplierFaults checks the server's variables, and the filters in the given rows of its ReplicaStatus.
func (s *Session) ApplierFaults(status ...Row) (faults []ApplierFault, _ error) {
	variables, err := s.GlobalVariables("replica_skip_errors", "replica_exec_mode")
	if err != nil {
		return nil, err
	}
	if value := variables["replica_skip_errors"]; value != "" && value != "OFF" {
		name := s.SpellName("replica_skip_errors")
		faults = append(faults, ApplierFault{Problem: fmt.Sprintf("%s is %s, so its replication drops changes that fail", name, value), Options: name})
	}
	if variables["replica_exec_mode"] == "IDEMPOTENT" {
		name := s.SpellName("replica_exec_mode")
		faults = append(faults, ApplierFault{
			Problem: name + " is IDEMPOTENT, so its replication drops or overwrites rows that conflict", Variable: name, Value: "STRICT",
		})
	}
	for _, row := range status {
		for column, value := range row {
			if strings.HasPrefix(column, "Replicate_") && value != "" {
				return append(faults, ApplierFault{Problem: "its replication has filters", Options: "the replicate-* options"}), nil
			}
		}
	}
	return faults, nil
}
