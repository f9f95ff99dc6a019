package conn

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// What the channel's account needs on *.*, by task. The information schema
// hides tables, triggers and foreign keys from an account with less.
var (
	ToMerge    = []string{"REPLICATION SLAVE"}
	ToHandOff  = []string{"SELECT", "INSERT", "CREATE", "ALTER", "TRIGGER", "LOCK TABLES", "PROCESS", "SUPER"}
	ToSnapshot = []string{"SELECT", "SHOW VIEW", "TRIGGER", "EVENT", "RELOAD", "PROCESS", "REPLICATION CLIENT"}
	ToVerify   = []string{"SELECT", "REPLICATION CLIENT"}
)

var globalGrant = regexp.MustCompile(`^GRANT ([A-Z_, ]+) ON \*\.\* TO `)

// Lacks returns those of the privileges that the session's account lacks, and the statements that grant them.
func (s *Session) Lacks(needed ...string) (missing, grant string, err error) {
	grants, err := s.Column("SHOW GRANTS")
	held := map[string]bool{}
	for _, line := range grants {
		if m := globalGrant.FindStringSubmatch(line); m != nil {
			for name := range strings.SplitSeq(m[1], ",") {
				held[strings.TrimSpace(name)] = true
			}
		}
	}
	held["REPLICATION CLIENT"] = held["REPLICATION CLIENT"] || held["SUPER"]
	needed = slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return held[name] || held["ALL PRIVILEGES"] })
	slices.Sort(needed)
	missing = strings.Join(slices.Compact(needed), ", ")
	return missing, "SET sql_log_bin = 0; GRANT " + missing + " ON *.* TO " + s.Account + ";", err
}

// Require is Lacks as an error.
func (s *Session) Require(needed ...string) error {
	missing, grant, err := s.Lacks(needed...)
	if err == nil && missing != "" {
		return fmt.Errorf("the account on %s lacks the privileges %s; run there: %s", s, missing, grant)
	}
	return err
}
