package storage

import (
	"bytes"
	"slices"
	"testing"

	"github.com/binweave/binweave/internal/mysql/binlog"
)

func TestVerifyEventsKeepsOnlyWhatPrecedesTheDamage(t *testing.T) {
	head := binlog.AppendFormat([]byte(binlog.Magic), binlog.Header{}, binlog.FirstEvent)
	second := int64(len(head))
	placed := func(at int64) []byte {
		return binlog.AppendPreviousGTIDs(slices.Clone(head), binlog.Header{}, at, &binlog.GTIDSet{})
	}
	whole, flipped := placed(second), placed(second)
	flipped[len(flipped)-1] ^= 1
	for name, c := range map[string]struct {
		file    []byte
		intact  int64
		isFault func(error) bool
	}{
		"whole":     {whole, int64(len(whole)), func(err error) bool { return err == nil }},
		"magic":     {append([]byte("text"), whole[4:]...), 0, isDamage},
		"checksum":  {flipped, second, isDamage},
		"misplaced": {placed(second + 1), second, isDamage},
		"cut":       {whole[:len(whole)-1], second, endsEarly},
	} {
		var kept []byte
		at, err := verifyEvents(binlog.NewScanner(nil, verifyBlock), bytes.NewReader(c.file), span{To: int64(len(whole))}, func(b []byte) error {
			kept = append(kept, b...)
			return nil
		})
		if at != c.intact || !c.isFault(err) || !bytes.Equal(kept, whole[:c.intact]) {
			t.Errorf("%s: intact up to %d, kept %d bytes, error %v", name, at, len(kept), err)
		}
	}
}
