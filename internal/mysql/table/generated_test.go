package table

import (
	"fmt"
	"strings"
	"testing"
)

// createWith is a table of five columns and further lines, as SHOW CREATE TABLE prints it, with " for a backquote.
func createWith(lines ...string) string {
	return strings.ReplaceAll(`CREATE TABLE "t(" (
  "ts" timestamp NULL DEFAULT NULL COMMENT 'AS (now()), ',
  "local" datetime DEFAULT (now()),
  "n" int,
  "code" char(5),
  "j" json,
  `+strings.Join(lines, ",\n  ")+"\n) ENGINE=InnoDB\n/*!50100 PARTITION BY HASH (week(\"local\")) */", `"`, "`")
}

func TestDependsOnSession(t *testing.T) {
	for line, want := range map[string]bool{
		`"day" date GENERATED ALWAYS AS (cast("ts" as date)) STORED`:                                    true,
		`"day" date GENERATED ALWAYS AS (cast("local" as date)) STORED`:                                 false,
		`"day" timestamp GENERATED ALWAYS AS (cast("local" as date)) STORED`:                            true,
		`"y" int GENERATED ALWAYS AS (year(json_unquote("j"))) STORED`:                                  true,
		`"at" timestamp GENERATED ALWAYS AS ("local") VIRTUAL NULL`:                                     true,
		`"at" datetime GENERATED ALWAYS AS (json_unquote(json_extract("j",_utf8mb4'$.at'))) STORED`:     true,
		`"at" varchar(30) GENERATED ALWAYS AS (cast(json_unquote("j") as datetime)) STORED`:             true,
		`"size" int GENERATED ALWAYS AS (length("code")) STORED`:                                        true,
		`"m" varchar(9) GENERATED ALWAYS AS (date_format("local",_utf8mb4'%M')) STORED`:                 true,
		`"share" decimal(20,10) GENERATED ALWAYS AS (("n" / 3)) STORED`:                                 true,
		`"x" int GENERATED ALWAYS AS (a_later_function("n")) STORED`:                                    true,
		`"twice" decimal(9,2) GENERATED ALWAYS AS ((("N" * 2.5) + -(1))) STORED`:                        false,
		`"name" char(9) GENERATED ALWAYS AS (json_unquote(json_extract("j",_utf8mb4'$.a / b'))) STORED`: false,
		`"live" int GENERATED ALWAYS AS (if(("ts" is null),1,NULL)) VIRTUAL`:                            false,
		`"live" int GENERATED ALWAYS AS (if(isnull("local"),1,NULL)) VIRTUAL`:                           false,
		`KEY "by_day" ((cast("ts" as date)))`:                                                           true,
		`UNIQUE KEY "by_day" ("n","code"(2) DESC,(cast("ts" as date)))`:                                 true,
		`KEY "by_name" (((cast(json_unquote("j") as char(9) charset utf8mb4) collate utf8mb4_bin)))`:    false,
		`KEY "by_time" ("n","ts")`:                                                                  false,
		`CONSTRAINT "parent" FOREIGN KEY ("ts") REFERENCES "p" ("ts")`:                              false,
		`CONSTRAINT "office_hours" CHECK ((hour("ts") > 8))`:                                        true,
		`CONSTRAINT "recent" CHECK (("ts" > _utf8mb4'2024-01-01'))`:                                 true,
		`CONSTRAINT "recent" CHECK ((("local" > _utf8mb4'2024-01-01') and ("code" <> _utf8mb4'')))`: false,
	} {
		if got := DependsOnSession(createWith(line)); got != want {
			t.Errorf("%s: %t, want %t", line, got, want)
		}
	}
}

func TestCorrectionSteps(t *testing.T) {
	const (
		twice  = `"twice" int GENERATED ALWAYS AS (("n" * 2)) STORED`
		at     = `"at" timestamp GENERATED ALWAYS AS ("local") STORED NULL`
		hour   = `"hour" int GENERATED ALWAYS AS (hour("at")) VIRTUAL`
		minute = `"minute" int GENERATED ALWAYS AS (("hour" * 60)) STORED`
		key    = `PRIMARY KEY ("n")`
	)
	for want, lines := range map[string][]string{
		"[]":          {twice, key},
		"[[5 6]]":     {twice, at, hour, key},
		"[[5 6] [8]]": {twice, at, hour, minute, key},
		"[[5 6 8]]":   {twice, at, hour, minute},
	} {
		if got := fmt.Sprint(CorrectionSteps(createWith(lines...))); got != want {
			t.Errorf("%q: %s, want %s", lines, got, want)
		}
	}
}
