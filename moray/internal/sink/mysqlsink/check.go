package mysqlsink

import (
	"context"
	"fmt"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/binweave/binweave/internal/mysql/conn"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

// writePrivileges is what an account needs, on the database moray and on those that it fills.
var writePrivileges = []string{
	"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "INDEX", "REFERENCES",
	"CREATE VIEW", "SHOW VIEW", "TRIGGER", "EVENT", "CREATE ROUTINE", "ALTER ROUTINE",
}

// Check adds what would stop a flow at its target, or weaken a guarantee.
func Check(ctx context.Context, cfg config.Sink, found *change.Findings) error {
	s, failure := connect(ctx, cfg.MySQL.Endpoint())
	if failure == nil {
		defer s.Close()
	} else if !conn.Failed(failure, mysql.ER_SPECIFIC_ACCESS_DENIED_ERROR) {
		return failure
	}
	account, err := conn.Connect(ctx, cfg.MySQL.Endpoint())
	if err != nil {
		return err
	}
	defer account.Close()
	missing, grant, err := account.Lacks(writePrivileges...)
	if err != nil {
		return err
	} else if missing != "" {
		found.Addf(change.LevelWarning, "the account needs %s on moray.* and on the databases that it fills; for all of them, run there: %s", missing, grant)
	}
	needsSuper := fmt.Errorf("the account may not apply row events; run there: SET sql_log_bin = 0; GRANT SUPER ON *.* TO %s;", account.Account)
	if failure != nil {
		return needsSuper
	} else if err := mustReportErrors(s); err != nil {
		return err
	}
	t, err := describeTarget(s)
	if err != nil {
		return err
	}
	v, err := s.Row("SELECT @@super_read_only AS closed, @@innodb_flush_log_at_trx_commit AS flush")
	if err != nil {
		return err
	}
	s.maxPacket = t.maxPacket
	if v["closed"] == "1" {
		found.Addf(change.LevelError, "the target has super_read_only set; read_only alone keeps applications out, and lets an account with SUPER write")
	} else if err := s.sendFormat(); refused(err) || refused(s.Exec("SET pseudo_thread_id = 1")) {
		return needsSuper
	}
	if missing, grant, err := account.Lacks("SYSTEM_USER"); err != nil {
		return err
	} else if missing != "" && s.Version >= 80016 {
		found.Addf(change.LevelWarning, "the account cannot create views and programs whose definer is root or another system account; if there are any, run there: %s", grant)
	}
	if !t.gtids {
		found.Addf(change.LevelWarning, "gtid_mode is not ON, so after a crash during a RENAME TABLE the flow may have to ask whether it ran")
	}
	if v["flush"] != "1" {
		found.Addf(change.LevelWarning, "innodb_flush_log_at_trx_commit is %s, so a power cut can lose what was applied; "+
			"unless progress is kept on this target, the flow then halts until it is rewound", v["flush"])
	}
	return nil
}
