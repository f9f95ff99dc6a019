package pattern

import "testing"

func TestBase(t *testing.T) {
	for name, want := range map[string]string{
		"_t_gho": "t", "_t_del": "t", "_t_20260131235900_del": "t", "_t_new": "t", "__t_old": "t", "_a_b_gho": "a_b",
		"t_gho": "t_gho", "_t_ghc": "_t_ghc", "_t": "_t",
	} {
		if got := Base(name); got != want {
			t.Errorf("Base(%q) is %q, want %q", name, got, want)
		}
	}
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, table  string
		foldsCase, want bool
	}{
		{"order?", "orders", false, true}, {"order?", "order", false, false}, {"orders", "_orders_gho", false, true},
		{"Orders", "orders", false, false}, {"Orders", "orders", true, true},
		{"a*", "a/b", false, true}, {"[a]", "[a]", false, true}, {"[a]", "a", false, false}, {`a\*`, "ab", false, false}, {`a\*`, "a*", false, true},
	} {
		if got := (Patterns{[]Pattern{{"d", c.pattern}}, c.foldsCase}).Match("d", c.table); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestSelection(t *testing.T) {
	s := Select([]Pattern{{"shop*", "*"}, {"crm", "users"}, {"m*", "*"}}, []Pattern{{"shop", "logs"}, {"shop_old", "*"}}, false)
	// The answers are Has for the table logs, Has for the database, HasPrograms and HasAll.
	for db, want := range map[string][4]bool{
		"shop_eu": {true, true, true, true}, "shop": {false, true, true, false}, "crm": {false, true, false, false},
		"shop_old": {}, "other": {}, "mysql": {}, StateDB: {},
	} {
		if got := [4]bool{s.Has(db, "logs"), s.Has(db, ""), s.HasPrograms(db), s.HasAll(db)}; got != want {
			t.Errorf("%s: got %v, want %v", db, got, want)
		}
	}
}
