package mysqlsink

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxKeyString is the longest string that is sent for its weight. Only a key on a prefix has longer ones.
const maxKeyString = 16 << 10

// collationWeights asks the target for the weights by which it compares the strings in
// keys, many at a time. No table in Go would match every collation of every version.
type collationWeights struct {
	pending []keyString
	// spaces holds by collation, in hex, the weight of a space and that of padding. In latin7 they differ.
	spaces map[string][2]string
}

// keyString is a string whose weight is still to be added to a job's key.
type keyString struct {
	job       *job
	key, part int
	charset   string
	collation string
	prefix    int
	value     []byte
}

func (s *collationWeights) add(w keyString) {
	// These compare in several passes, so trailing spaces leave traces inside a weight.
	if !strings.HasSuffix(w.collation, "_czech_cs") && w.collation != "tis620_thai_ci" {
		s.pending = append(s.pending, w)
	}
}

func (s *collationWeights) fetch(target *session) error {
	defer func() { clear(s.pending); s.pending = s.pending[:0] }()
	for rest := s.pending; len(rest) > 0; {
		sql, n := []byte("SELECT CONCAT_WS(','"), 0
		// The answer is bounded by max_allowed_packet too, and the weight of one byte may take dozens.
		for ; n < len(rest) && len(sql) < min(target.maxPacket/64, 256<<10) || n == 0; n++ {
			sql = rest[n].appendSQL(append(sql, ','))
		}
		rows, err := target.Rows(string(sql) + ") AS weights")
		if err != nil {
			return err
		}
		list, answered := rows[0]["weights"]
		weights := strings.Split(list, ",")
		if !answered || len(weights) != n {
			return errors.New("the target cannot give the collation weights of the strings in keys; raise its max_allowed_packet")
		}
		for i, w := range rest[:n] {
			space, err := s.space(target, w)
			if err != nil {
				return err
			}
			weight := weights[i]
			for size := 0; size != len(weight); {
				size, weight = len(weight), strings.TrimSuffix(strings.TrimSuffix(weight, space[0]), space[1])
			}
			w.job.keys[w.key] += hashPart(w.part, []byte(weight))
		}
		rest = rest[n:]
	}
	return nil
}

// maxWeights is the most that one character counts as: U+FDFA, a whole phrase.
const maxWeights = 18

// appendSQL gives the weight room for characters that count as several, such as ß.
func (w keyString) appendSQL(sql []byte) []byte {
	sql = hex.AppendEncode(append(sql, "IFNULL(HEX(WEIGHT_STRING(LEFT(CONVERT(x'"...), w.value)
	chars, room := len(w.value), 2
	wide := w.charset == "ucs2" || strings.HasPrefix(w.charset, "utf16") || w.charset == "utf32"
	for _, b := range w.value {
		room += 2
		if wide || b >= utf8.RuneSelf { // such a character has two bytes at least
			room += maxWeights / 2
		}
	}
	if w.prefix > 0 {
		chars, room = min(chars, w.prefix), min(room, maxWeights*w.prefix)
	}
	return fmt.Appendf(sql, "' USING %s) COLLATE %s,%d) AS CHAR(%d))),'')", w.charset, w.collation, chars, room)
}

func (s *collationWeights) space(target *session, w keyString) ([2]string, error) {
	if space, ok := s.spaces[w.collation]; ok {
		return space, nil
	}
	row, err := target.Row(fmt.Sprintf("SELECT HEX(WEIGHT_STRING(CONVERT(' ' USING %s) COLLATE %s)) AS space, "+
		"HEX(WEIGHT_STRING(CONVERT('' USING %[1]s) COLLATE %[2]s AS CHAR(1))) AS padding", w.charset, w.collation))
	if s.spaces == nil {
		s.spaces = map[string][2]string{}
	}
	s.spaces[w.collation] = [2]string{row["space"], row["padding"]}
	return s.spaces[w.collation], err
}
