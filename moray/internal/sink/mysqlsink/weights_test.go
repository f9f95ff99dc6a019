package mysqlsink

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

// Strings that some collation holds equal, whole or in their first characters.
var alike = []string{
	"", " ", "a", "A", "a ", "a  ", "á", "a\u0301", "a\x00", "a\u00a0", "a\u00ad", "\u200ba", "ae", "ä", "æ", "ss", "ß", "ß ", "s", "SS ", "ch", "CH", "cH", "c", "ll", "L",
	"ǆ", "dž", "ﬃ", "ffi", "ｱ", "ア", "あ", "😀", "😺", "เก", "กเ", "ab", "abc", "ABD", "a b", "a-b", "ßa", "ssa", "㍿", "株式会社", "ﷺ",
}

// The server's own unique index is the judge: no two strings that collide in it may get different keys.
func TestStringsThatCollideShareAKey(t *testing.T) {
	for _, version := range []string{mysqltest.V57, mysqltest.V84} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			server := mysqltest.Start(t, mysqltest.Config{Version: version})
			cfg := config.DefaultChannel("target")
			cfg.Host, cfg.Port, cfg.User = mysqltest.Host, server.Port, "root"
			s, err := connect(t.Context(), cfg.Endpoint())
			if err != nil {
				t.Fatal(err)
			}
			s.maxPacket = 4 << 20
			if err := s.Exec("CREATE DATABASE d", "SET sql_log_bin = 0"); err != nil {
				t.Fatal(err)
			}
			collisions := 0
			for _, c := range server.MustQuery(t, "SELECT character_set_name, collation_name FROM information_schema.collations WHERE collation_name <> 'binary'") {
				for _, prefix := range []int{0, 2} {
					collisions += checkCollation(t, s, c[0], c[1], prefix)
				}
			}
			if collisions < 5000 {
				t.Errorf("only %d strings collided", collisions)
			}
		})
	}
}

func checkCollation(t *testing.T, s *session, charset, collation string, prefix int) (collisions int) {
	var values, asked []string
	for i, text := range alike {
		value := fmt.Sprintf("CONVERT(_utf8mb4 x'%x' USING %s)", text, charset)
		values, asked = append(values, fmt.Sprintf("(%s, '%d')", value, i)), append(asked, fmt.Sprintf("HEX(%s) AS `%d`", value, i))
	}
	err := s.Exec("DROP TEMPORARY TABLE IF EXISTS d.t",
		fmt.Sprintf("CREATE TEMPORARY TABLE d.t (s VARCHAR(9) COLLATE %s, members TEXT, UNIQUE (s%s))", collation, strings.TrimPrefix(fmt.Sprintf("(%d)", prefix), "(0)")),
		"INSERT INTO d.t VALUES "+strings.Join(values, ", ")+" ON DUPLICATE KEY UPDATE members = CONCAT(members, ',', VALUES(members))")
	if err != nil {
		t.Fatal(collation, err)
	}
	encoded, err := s.Row("SELECT " + strings.Join(asked, ", "))
	if err != nil {
		t.Fatal(err)
	}
	var weights collationWeights
	jobs := map[string]*job{}
	for i, text := range encoded {
		value, _ := hex.DecodeString(text)
		jobs[i] = &job{keys: []uint64{0}}
		weights.add(keyString{jobs[i], 0, 0, charset, collation, prefix, value})
	}
	if err := weights.fetch(s); err != nil {
		t.Fatal(collation, err)
	}
	rows, err := s.Rows("SELECT members FROM d.t")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows {
		members := strings.Split(row["members"], ",")
		for _, m := range members[1:] {
			collisions++
			if jobs[m].keys[0] != jobs[members[0]].keys[0] {
				t.Errorf("%s, prefix %d: x'%s' and x'%s' collide, and have different keys", collation, prefix, encoded[members[0]], encoded[m])
			}
		}
	}
	return collisions
}
