package flow

import (
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	common "github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/pattern"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
)

func TestWarnsOfNamesThatMatchNothingAndOfCascades(t *testing.T) {
	server := mysqltest.Start(t, mysqltest.Config{})
	server.MustExec(t, "CREATE DATABASE shop", "USE shop", "CREATE TABLE users (id INT PRIMARY KEY, card TEXT)",
		"CREATE TABLE orders (u INT, FOREIGN KEY (u) REFERENCES users (id) ON DELETE CASCADE)",
		"CREATE TABLE posts (u INT, FOREIGN KEY (u) REFERENCES users (id) ON UPDATE SET NULL)",
		"CREATE TABLE private (u INT, FOREIGN KEY (u) REFERENCES users (id) ON DELETE CASCADE)",
		"CREATE TABLE strict (u INT, FOREIGN KEY (u) REFERENCES users (id))")
	tables := func(db, table string) []pattern.Pattern { return []pattern.Pattern{{DB: db, Table: table}} }
	cfg := config.DefaultFlow("f")
	cfg.Source = config.Source{Type: config.TypeMySQL, MySQL: common.DefaultChannel("f")}
	cfg.Source.MySQL.Host, cfg.Source.MySQL.Port, cfg.Source.MySQL.User = mysqltest.Host, server.Port, "root"
	cfg.Include, cfg.Exclude = append(tables("shop", "*"), tables("shopp", "*")...), tables("shop", "private")
	cfg.Filters = []config.Filter{{Tables: tables("users", "*"), SkipColumns: []string{"card"}}, {Tables: tables("shop", "users"), SkipColumns: []string{"CARD", "crad"}}}
	cfg.Renames = []config.Rename{{From: tables("shop", "*")[0], DB: "copy"}}
	cfg.Sinks = []config.Sink{{Type: config.TypeMySQL, Conflicts: []config.Conflict{{Tables: tables("copy", "users"), Column: "id"}, {Tables: tables("*", "*"), Column: "nope"}}}}
	want := func(got []string, starts ...string) {
		t.Helper()
		if !slices.EqualFunc(got, starts, strings.HasPrefix) {
			t.Errorf("got %q, want %q", got, starts)
		}
	}
	check := func() (messages []string) {
		var found change.Findings
		must(t, checkTables(t.Context(), cfg, &found))
		for _, f := range found {
			messages = append(messages, f.Message)
		}
		return messages
	}
	typos := []string{
		"include: shopp.* matches no", "filters: users.* matches no", "filters: none of its tables has the column crad", "conflicts: none of its tables has the column nope",
	}
	want(check(), typos...)

	cascades := []string{"table shop.orders has a cascading", "table shop.posts has a cascading"}
	cfg.Sinks = append(cfg.Sinks, config.Sink{Type: config.TypeRedis})
	want(check(), slices.Concat(cascades, typos)...)
	core, log := observer.New(zap.WarnLevel)
	New(Options{Logger: zap.New(core)}).warnOfCascades(t.Context(), cfg)
	var logged []string
	for _, entry := range log.All() {
		logged = append(logged, entry.Message)
	}
	want(logged, cascades...)
}
