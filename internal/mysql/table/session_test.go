package table

import "testing"

func TestDependsOnSession(t *testing.T) {
	for line, want := range map[string]bool{
		"`day` date GENERATED ALWAYS AS (cast(`ts` as date)) STORED":                    true,
		"`day` date GENERATED ALWAYS AS (cast(`local` as date)) STORED":                 false,
		"`m` varchar(9) GENERATED ALWAYS AS (date_format(`local`,_utf8mb4'%M')) STORED": true,
		"`share` decimal(20,10) GENERATED ALWAYS AS ((`n` / 3)) STORED":                 true,
		"`twice` int GENERATED ALWAYS AS ((`n` * 2)) STORED":                            false,
		"KEY `by_day` ((cast(`ts` as date)))":                                           true,
		"UNIQUE KEY `by_day` (`n`,(cast(`ts` as date)))":                                true,
		"KEY `by_time` (`n`,`ts`)":                                                      false,
		"CONSTRAINT `office_hours` CHECK ((hour(`ts`) > 8))":                            true,
	} {
		create := "CREATE TABLE `t` (\n  `ts` timestamp NULL DEFAULT NULL,\n  `local` datetime,\n  `n` int,\n  " + line + "\n) ENGINE=InnoDB"
		if got := DependsOnSession(create); got != want {
			t.Errorf("%s: %t, want %t", line, got, want)
		}
	}
}
