package channel

import (
	"fmt"
	"strings"
)

// ShowApplierVariables reads the variables that ApplierFaults takes.
const ShowApplierVariables = "SHOW GLOBAL VARIABLES WHERE Variable_name IN " +
	"('replica_skip_errors', 'slave_skip_errors', 'replica_exec_mode', 'slave_exec_mode')"

// ApplierFault is a setting under which a replica counts a transaction as executed,
// and logs it so, though it has left out some of its changes.
type ApplierFault struct {
	Problem string
	// Variable is to be set to Value. If it is empty, Options must leave my.cnf.
	Variable, Value, Options string
}

// ApplierFaults judges a server's variables, and one row of its SHOW REPLICA STATUS, which may be nil.
func ApplierFaults(variables, status map[string]string) (faults []ApplierFault) {
	prefix := "replica"
	if _, ok := variables["replica_exec_mode"]; !ok {
		prefix = "slave"
	}
	if name := prefix + "_skip_errors"; variables[name] != "" && variables[name] != "OFF" {
		faults = append(faults, ApplierFault{
			Problem: fmt.Sprintf("%s is %s, so its replication drops changes that fail", name, variables[name]), Options: name,
		})
	}
	if name := prefix + "_exec_mode"; variables[name] == "IDEMPOTENT" {
		faults = append(faults, ApplierFault{
			Problem: name + " is IDEMPOTENT, so its replication drops or overwrites rows that conflict", Variable: name, Value: "STRICT",
		})
	}
	for column, value := range status {
		if strings.HasPrefix(column, "Replicate_") && value != "" {
			return append(faults, ApplierFault{Problem: "its replication has filters", Options: "the replicate-* options"})
		}
	}
	return faults
}
