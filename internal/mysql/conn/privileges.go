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
	if err == nil && !held["SUPER"] && slices.Contains(needed, "SUPER") {
		needed, err = s.replaceSuper(needed, held)
	}
	held["REPLICATION CLIENT"] = held["REPLICATION CLIENT"] || held["SUPER"]
	needed = slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return held[name] || held["ALL PRIVILEGES"] })
	slices.Sort(needed)
	missing = strings.Join(slices.Compact(needed), ", ")
	return missing, "SET sql_log_bin = 0; GRANT " + missing + " ON *.* TO " + s.Account + ";", err
}

// replaceSuper puts in the place of SUPER the privileges that MySQL 8 has for binweave's uses of it,
// if the account has begun to go by those. It marks as held any that something else makes needless.
func (s *Session) replaceSuper(needed []string, held map[string]bool) ([]string, error) {
	const firstWithSetAnyDefiner = 80200
	toMakeTriggers := "SET_ANY_DEFINER"
	if s.Version < firstWithSetAnyDefiner {
		toMakeTriggers = "SET_USER_ID"
	}
	held["SYSTEM_VARIABLES_ADMIN"] = held["SYSTEM_VARIABLES_ADMIN"] || held["SESSION_VARIABLES_ADMIN"] // either may set sql_log_bin
	dynamic := []string{"SYSTEM_VARIABLES_ADMIN", "REPLICATION_SLAVE_ADMIN", toMakeTriggers}
	if !slices.ContainsFunc(dynamic, func(name string) bool { return held[name] }) {
		return needed, nil
	}
	var err error
	if !held[toMakeTriggers] {
		var trusts string
		trusts, err = s.Value("SELECT @@GLOBAL.log_bin_trust_function_creators")
		held[toMakeTriggers] = trusts == "1"
	}
	others := slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return name == "SUPER" })
	return slices.Concat(others, dynamic, []string{"REPLICATION CLIENT"}), err
}

// Require is Lacks as an error.
func (s *Session) Require(needed ...string) error {
	missing, grant, err := s.Lacks(needed...)
	if err == nil && missing != "" {
		return fmt.Errorf("the account on %s lacks the privileges %s; run there: %s", s, missing, grant)
	}
	return err
}
