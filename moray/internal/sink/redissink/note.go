package redissink

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

// A script that Redis stops leaves a note after the record, on lines of its own:
// the number of commands that ran, and then, for each run of transactions alike,
//
//	FIRST-GTID TRANSACTIONS COMMANDS-SENT COMMANDS-SKIPPED [PLACE-OF-A-SELECT…]

// span is one transaction's commands in a script.
type span struct {
	id binlog.GTID
	// sent counts those in the script, and skipped those that an earlier one ran.
	sent, skipped int
	// own has the places, among those sent, of the commands that the sink has added.
	own []int
}

func appendSpans(dst []byte, spans []span) []byte {
	var series binlog.Series
	var name string
	var n int
	for i := 0; i < len(spans); i += n {
		first := &spans[i]
		for n = 1; i+n < len(spans) && first.own == nil && first.skipped == 0; n++ {
			if next := &spans[i+n]; next.sent != first.sent || next.own != nil || next.skipped != 0 ||
				next.id != (binlog.GTID{Series: first.id.Series, Number: first.id.Number + int64(n)}) {
				break
			}
		}
		if name == "" || series != first.id.Series {
			series, name = first.id.Series, first.id.Series.String()
		}
		dst = fmt.Appendf(dst, "\n%s:%d %d %d %d", name, first.id.Number, n, first.sent, first.skipped)
		for _, place := range first.own {
			dst = strconv.AppendInt(append(dst, ' '), int64(place), 10)
		}
	}
	return dst
}

// readNote returns the transactions that ran whole, and how far the next one did.
func readNote(note string) (*binlog.GTIDSet, resume, error) {
	whole, lines := &binlog.GTIDSet{}, strings.Split(note, "\n")
	ran, err := strconv.Atoi(lines[0])
	for _, line := range lines[1:] {
		name, rest, _ := strings.Cut(line, " ")
		first, badID := binlog.ParseGTID(name)
		var numbers []int
		for word := range strings.FieldsSeq(rest) {
			n, badNumber := strconv.Atoi(word)
			numbers, err = append(numbers, n), errors.Join(err, badNumber)
		}
		if err != nil || badID != nil || len(numbers) < 3 {
			break
		}
		txns, sent, skipped := numbers[0], numbers[1], numbers[2]
		if ran >= txns*sent {
			whole.AddRange(first.Series, first.Number, first.Number+int64(txns)-1)
			ran -= txns * sent
			continue
		}
		next := resume{binlog.GTID{Series: first.Series, Number: first.Number + int64(ran/sent)}, skipped + ran%sent}
		for _, place := range numbers[3:] {
			if place < ran {
				next.ran--
			}
		}
		whole.AddRange(first.Series, first.Number, next.id.Number-1)
		return whole, next, nil
	}
	return nil, resume{}, errors.New("the note of a refused command cannot be read")
}

// resume is a transaction of which the first commands ran.
type resume struct {
	id  binlog.GTID
	ran int
}

func (r resume) String() string { return fmt.Sprint(r.id, " ", r.ran) }

// parseResume returns nothing for an empty field.
func parseResume(text string) (r resume) {
	name, ran, _ := strings.Cut(text, " ")
	r.id, _ = binlog.ParseGTID(name)
	r.ran, _ = strconv.Atoi(ran)
	return r
}
