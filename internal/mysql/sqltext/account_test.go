package sqltext

import (
	"fmt"
	"testing"
)

// The statements are as MySQL 5.7, 8.0 and 9 have logged them, but for shorter hashes.
func TestAccountStatementsAreTakenApart(t *testing.T) {
	for sql, want := range map[string]string{
		`CREATE USER 'u'@'%' IDENTIFIED WITH 'p' AS 'a\',b','n'@'H' IDENTIFIED WITH 'p' DEFAULT ROLE ` + "`r`@`%`" + ` REQUIRE SSL COMMENT 'x; y'`: "CREATE " +
			"[`r`@`%` `u`@`%` `n`@`h`] auth=IDENTIFIED WITH 'p' AS 'a\\',b' options=REQUIRE SSL COMMENT 'x; y'",
		"ALTER USER 'u'@'%' IDENTIFIED WITH 'p' AS 0x24 RETAIN CURRENT PASSWORD PASSWORD EXPIRE NEVER": "ALTER " +
			"[`u`@`%`] auth=IDENTIFIED WITH 'p' AS 0x24 RETAIN CURRENT PASSWORD options=PASSWORD EXPIRE NEVER relative",
		"ALTER USER u ADD 2 FACTOR IDENTIFIED WITH 'q'":          "ALTER [`u`@`%`] auth=ADD 2 FACTOR IDENTIFIED WITH 'q' options= relative",
		"set default role all to u@10.0.0.1;":                    "ALTER [`u`@`10.0.0.1`] auth= options=",
		"REVOKE INSERT ON t FROM CURRENT_USER() # note":          "REVOKE [`me`@`here`] auth= options= on=d.t",
		"REVOKE IF EXISTS r, 'o''k'@h FROM ''@localhost":         "REVOKE [`r`@`%` `o'k`@`h` ``@`localhost`] auth= options=",
		"REVOKE SELECT ON library.books FROM u":                  "REVOKE [`u`@`%`] auth= options= on=library.books",
		"GRANT PROXY ON 'nobody'@'%' TO 'u'@'%'":                 "GRANT [`u`@`%`] auth= options=",
		"GRANT SELECT ON *.* TO u AS 'g'@'h' WITH ROLE NONE":     "GRANT [`u`@`%`] auth= options=AS 'g'@'h' WITH ROLE NONE as=[`g`@`h`]",
		"GRANT CREATE VIEW, SELECT (`to`) ON `e`.`f` TO 'u'@'%'": "GRANT [`u`@`%`] auth= options= on=e.f",
		"GRANT SELECT, CREATE ON `e`.`f` TO 'u'@'%'":             "GRANT [`u`@`%`] auth= options= on=e.f create",
		"RENAME USER w TO w2, np TO w":                           "RENAME [`w`@`%` `w2`@`%` `np`@`%` `w`@`%`] auth= options=",
		"RENAME TABLE user TO role":                              "",
		"DROP USER":                                              "",
		"SET @a = 1":                                             "",
	} {
		got := ""
		if s := ReadAccountStatement([]byte(sql), "d", 0, Account{"me", "here"}); s != nil {
			got = fmt.Sprintf("%s %v auth=%s options=%s", s.Verb, s.Names(), s.Accounts[0].Auth, s.Options)
			for _, part := range []struct {
				present bool
				text    string
			}{
				{s.Accounts[0].Relative, " relative"}, {s.Privileges.Object.Table != "", " on=" + s.Privileges.Object.String()},
				{s.Privileges.Create, " create"}, {s.Grantor != nil, fmt.Sprint(" as=", s.Grantor)},
			} {
				if part.present {
					got += part.text
				}
			}
		}
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", sql, got, want)
		}
		for end := range sql { // a statement that is cut short must not hang or panic
			ReadAccountStatement([]byte(sql[:end]), "d", 0, Account{})
		}
	}
}

func TestAccountStatementsGetACondition(t *testing.T) {
	for sql, want := range map[string]string{
		"CREATE USER 'u'@'%'":    "CREATE USER IF NOT EXISTS 'u'@'%'",
		"drop role`r`":           "drop role IF EXISTS `r`",
		"ALTER USER IF EXISTS u": "",
		"DROP USER CURRENT_USER": "",
		"DROP TABLE user":        "",
	} {
		if got, changed := WithAccountCondition([]byte(sql), 0); got != want || changed != (want != "") {
			t.Errorf("%s: got %q and %v, want %q", sql, got, changed, want)
		}
	}
}
