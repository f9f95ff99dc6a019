package kafkasink

import (
	"strings"
	"testing"
)

func TestSpell(t *testing.T) {
	for text, want := range map[string][2]string{
		"f.shop.Users-2_a": {"f.shop.Users-2_a", "f.shop.Users-2_a"},
		"f.shop.a b$":      {"f.shop.a_b_", "f.shop.a_b_"},
		"f.shop.订单é":       {"f.shop.___", "f.shop._u8ba2_u5355_u00e9"},
	} {
		if got := [2]string{spell(text, false), spell(text, true)}; got != want {
			t.Errorf("%s is spelled %v, want %v", text, got, want)
		}
	}
	long := strings.Repeat("订", 63)
	if a, b := spell(long+"单", true), spell(long+"户", true); a == b || len(a) != maxName {
		t.Errorf("two long names are spelled %s and %s", a, b)
	}
}
