package rowcodec

import "testing"

func TestToUTF8(t *testing.T) {
	for _, c := range []struct {
		collation  int
		text, want string
	}{
		{8, "caf\xe9 \x80", "café €"}, // MySQL's latin1 is Windows-1252
		{28, "\xb6\xa9\xb5\xa5", "订单"},
		{95, "\x95\x5c", "表"}, // its second byte is a backslash
		{4, "\x82", "é"}, {12, "\xa4\xa2", "あ"}, {19, "\xb0\xa1", "가"},
		{7, "\xc4\xc1", "да"},
		{33, "café", "café"}, {255, "café", "café"}, {63, "café", "café"}, {0, "café", "café"},
	} {
		if got := string(ToUTF8([]byte(c.text), c.collation)); got != c.want {
			t.Errorf("collation %d: got %q, want %q", c.collation, got, c.want)
		}
	}
}
