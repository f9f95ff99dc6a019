package binlogserver

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/ast"
	"github.com/pingcap/tidb/pkg/parser/charset"

	"github.com/binweave/binweave/binlogserver/internal/expression"
	"github.com/binweave/binweave/binlogserver/internal/statement"
	"github.com/binweave/binweave/binlogserver/internal/wire"
)

// maxUserVariables is far more than any client needs.
const maxUserVariables = 256

// set runs SET: all of its assignments or none.
func (c *session) set(ctx context.Context, s *ast.SetStmt) error {
	scope := c.scope(ctx)
	settings, users := maps.Clone(c.settings), maps.Clone(c.userVariables)
	for _, a := range s.Variables {
		var value any
		var err error
		if word, ok := a.Value.(*ast.ColumnNameExpr); ok && a.IsSystem {
			value = word.Name.Name.O
		} else if _, ok := a.Value.(*ast.DefaultExpr); ok {
			value = useDefault{}
		} else if value, err = scope.Eval(a.Value); err != nil {
			return err
		}
		if text, ok := value.(string); ok {
			value = strings.Clone(text) // or else it keeps all of the statement in memory
		}
		if err := scope.Hold(value); err != nil {
			return err
		}
		switch {
		case a.Name == ast.SetNames || a.Name == ast.SetCharset:
			err = c.setNames(settings, value, a.ExtendValue)
		case a.IsSystem:
			err = c.assign(settings, strings.Clone(strings.ToLower(a.Name)), a.IsGlobal, value)
		default:
			users[strings.Clone(strings.ToLower(a.Name))] = value
			err = c.checkUserVariables(users)
		}
		if err != nil {
			return err
		}
	}
	if err := c.leaseState(users, 0); err != nil {
		return err
	}
	c.settings, c.userVariables = settings, users
	c.applySettings()
	return nil
}

type useDefault struct{}

func sizeOfVariables(users map[string]any) (size int) {
	for name, value := range users {
		text, _ := value.(string)
		size += len(name) + len(text)
	}
	return size
}

func (c *session) checkUserVariables(users map[string]any) error {
	if limit := c.server.opts.MaxStatementSize; len(users) > maxUserVariables || sizeOfVariables(users) > limit {
		return wire.Errorf(mysql.ER_OUT_OF_RESOURCES, "A session may hold %d user variables and %d bytes in them", maxUserVariables, limit)
	}
	return nil
}

func (c *session) setNames(settings map[string]any, value any, collation ast.ValueExpr) error {
	for _, name := range []string{"character_set_client", "character_set_connection", "character_set_results"} {
		if err := c.assign(settings, name, false, value); err != nil {
			return err
		}
	}
	delete(settings, "collation_connection")
	if collation != nil {
		return c.assign(settings, "collation_connection", false, strings.Clone(collation.GetString()))
	} else if name, ok := value.(string); ok {
		if info, _ := charset.GetCharsetInfo(name); info != nil && info.Name != charset.CharsetUTF8MB4 {
			settings["collation_connection"] = info.DefaultCollation
		}
	}
	return nil
}

// changesQuoting matches the modes under which binweave would misread statements.
var changesQuoting = regexp.MustCompile(`(?i)\b(ANSI|ANSI_QUOTES|NO_BACKSLASH_ESCAPES)\b`)

func (c *session) assign(settings map[string]any, name string, global bool, value any) error {
	if name == "tx_isolation_one_shot" { // SET TRANSACTION, for the next one only
		return nil
	}
	name = cmp.Or(aliases[name], name)
	v, ok := c.server.variables[name]
	switch {
	case !ok:
		return mysql.NewDefaultError(mysql.ER_UNKNOWN_SYSTEM_VARIABLE, name)
	case global || !v.settable:
		if err := c.needAdmin(); err != nil && global {
			return err
		}
		return wire.Errorf(mysql.ER_INCORRECT_GLOBAL_LOCAL_VAR,
			"Variable '%s' is a read only variable: binweave takes its settings from its configuration file and its nodes", name)
	case value == useDefault{}:
		delete(settings, name)
		return nil
	case value == nil && name == "character_set_results":
		settings[name] = nil
		return nil
	case value == nil:
		return mysql.NewDefaultError(mysql.ER_WRONG_VALUE_FOR_VAR, name, "NULL")
	}

	text := expression.Text(value)
	wrong := wire.Errorf(mysql.ER_WRONG_VALUE_FOR_VAR, "Variable '%s' can't be set to the value of '%.200s'", name, text)
	switch v.value.(type) {
	case bool:
		on, ok := map[string]bool{"1": true, "ON": true, "TRUE": true, "0": false, "OFF": false, "FALSE": false}[strings.ToUpper(text)]
		if !ok {
			return wrong
		}
		settings[name] = on
	case uint64:
		switch n := value.(type) {
		case int64:
			settings[name] = uint64(max(n, 0))
		case uint64:
			settings[name] = n
		default:
			return mysql.NewDefaultError(mysql.ER_WRONG_TYPE_FOR_VAR, name)
		}
	default:
		switch {
		case len(text) > 1024:
			return wrong
		case name == "sql_mode" && changesQuoting.MatchString(text):
			return statement.Unsupported("a sql_mode that changes how quotes are read")
		case name == "time_zone":
			if _, err := parseZone(text); err != nil {
				return wire.Errorf(mysql.ER_UNKNOWN_TIME_ZONE, "Unknown or incorrect time zone: '%.64s'", text)
			}
		case strings.HasPrefix(name, "character_set_"):
			// The parser's error is also for sets that MySQL has and TiDB lacks.
			if info, _ := charset.GetCharsetInfo(text); info == nil {
				return wire.Errorf(mysql.ER_UNKNOWN_CHARACTER_SET, "Unknown character set: '%.64s'", text)
			}
		}
		settings[name] = text
	}
	return nil
}

// applySettings makes the settings that have an effect take it.
func (c *session) applySettings() {
	timeout := c.server.opts.WriteTimeout
	if _, ok := c.settings["net_write_timeout"]; ok {
		timeout = c.seconds("net_write_timeout")
	}
	c.conn.SetWriteTimeout(timeout)

	var forNodes []string
	for _, name := range []string{"character_set_results", "time_zone", "group_concat_max_len", "max_execution_time"} {
		if value, ok := c.settings[name]; ok {
			forNodes = append(forNodes, name+" = "+statement.Literal(value))
		}
	}
	c.nodes.Settings = strings.Join(forNodes, ", ")
}

// seconds returns a timeout, within the second and the year that MySQL allows.
func (c *session) seconds(name string) time.Duration {
	return time.Duration(min(max(c.setting(name).(uint64), 1), 31536000)) * time.Second
}

// zone is that of NOW() and of PURGE BINARY LOGS BEFORE.
func (c *session) zone() *time.Location {
	name, _ := c.settings["time_zone"].(string)
	zone, err := parseZone(cmp.Or(name, "SYSTEM"))
	if err != nil { // the system's zone files have changed since SET
		return time.Local
	}
	return zone
}

var zoneOffset = regexp.MustCompile(`^([-+])(\d\d?):([0-5]\d)$`)

func parseZone(name string) (*time.Location, error) {
	if strings.EqualFold(name, "SYSTEM") {
		return time.Local, nil
	}
	if m := zoneOffset.FindStringSubmatch(name); m != nil {
		offset, err := time.ParseDuration(m[1] + m[2] + "h" + m[3] + "m")
		return time.FixedZone(name, int(offset.Seconds())), err
	}
	return time.LoadLocation(name)
}
