package redissource

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
)

func readerOf(data []byte) *reader { return &reader{Reader: bufio.NewReader(bytes.NewReader(data))} }

func rdbFile(header, entries string) []byte {
	file := []byte(header + entries + "\xff")
	return binary.LittleEndian.AppendUint64(file, checksum(0, file))
}

var (
	redisFile = rdbFile("REDIS0011", "\xfa\x0erepl-stream-db\xc0\x03"+ // the value is an integer
		"\xfe\x02\xfb\x03\x01"+ // database 2, and its sizes
		"\x00\x01s\x02hi"+
		"\xfc\xe8\x03\x00\x00\x00\x00\x00\x00\x04\xc1\xfe\xff\x01\x01f\x01v"+ // a hash named -2 that expires at 1000
		"\x02\xc3\x05\x0a\x00a\xe0\x00\x00\x01\x01m"+ // a set whose name is compressed
		"\xf5\x04code")
	valkeyFile = rdbFile("VALKEY080", "\x16\x01h\x01\x01f\x01v\xd0\x07\x00\x00\x00\x00\x00\x00")
)

// listRDB leaves the checksums of the payloads out.
func listRDB(file []byte) (lines []string, streamDB int, err error) {
	streamDB, err = readRDB(readerOf(file), func(commands ...change.Command) error {
		for _, c := range commands {
			if string(c.Args[0]) == "RESTORE" {
				c.Args[3] = c.Args[3][:len(c.Args[3])-8]
			}
			lines = append(lines, fmt.Sprintf("%d %s", c.DB, bytes.Join(c.Args, []byte(" "))))
		}
		return nil
	})
	return lines, streamDB, err
}

func TestRDBBecomesCommands(t *testing.T) {
	lines, streamDB, err := listRDB(redisFile)
	more, _, errValkey := listRDB(valkeyFile)
	want := []string{
		"2 RESTORE s 0 \x00\x02hi\x09\x00 REPLACE ABSTTL",
		"2 RESTORE -2 1000 \x04\x01\x01f\x01v\x09\x00 REPLACE ABSTTL",
		"2 RESTORE aaaaaaaaaa 0 \x02\x01\x01m\x09\x00 REPLACE ABSTTL",
		"0 FUNCTION LOAD REPLACE code",
		"0 RESTORE h 0 \x04\x01\x01f\x01v\x09\x00 REPLACE ABSTTL",
		"0 HPEXPIREAT h 2000 FIELDS 1 f",
	}
	if got := slices.Concat(lines, more); err != nil || errValkey != nil || streamDB != 3 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q in database %d: %v, %v", got, streamDB, err, errValkey)
	}
}

func TestRDBThatIsDamagedIsRefused(t *testing.T) {
	for at := range redisFile {
		changed := bytes.Clone(redisFile)
		changed[at] ^= 1
		if _, _, err := listRDB(changed); err == nil {
			t.Errorf("a bit of byte %d is changed unnoticed", at)
		} else if _, _, err := listRDB(redisFile[:at]); !isCutShort(err) {
			t.Errorf("a file of %d bytes gives %v", at, err)
		}
	}
}

func FuzzRDB(f *testing.F) {
	f.Add(redisFile)
	f.Add(valkeyFile)
	for kind := range 29 {
		f.Add(rdbFile("REDIS0013", string(rune(kind))+"\x01k"+strings.Repeat("\x01", 60)))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		_, _, err := listRDB(file)
		if err != nil && !isCutShort(err) && !errors.Is(err, errMalformed) && !errors.Is(err, errUnknown) {
			t.Fatal(err)
		}
	})
}

// Each command of an AOF reads the same when it is written again, and can be classified.
func FuzzAOF(f *testing.F) {
	for _, command := range []string{"SET k v", "MSETEX 9 a b", "EVAL s 3 a", "COPY a b DB 1", "SORT a STORE b", "FUNCTION FLUSH", "LMOVE a", "RENAME a"} {
		var aof bytes.Buffer
		aof.WriteString("#TS:1\r\n")
		_ = send(&aof, strings.Fields(command)...)
		f.Add(aof.Bytes())
		f.Add(append(bytes.Clone(redisFile), aof.Bytes()...))
	}
	f.Fuzz(func(t *testing.T, aof []byte) {
		in := readerOf(aof)
		if readBase(in, func(...change.Command) error { return nil }) != nil {
			return
		}
		for args, err := in.command(); err == nil; args, err = in.command() {
			var texts []string
			for _, arg := range args {
				texts = append(texts, string(arg))
			}
			var written bytes.Buffer
			_ = send(&written, texts...)
			if again, err := readerOf(written.Bytes()).command(); err != nil || fmt.Sprint(again) != fmt.Sprint(args) || in.offset > int64(len(aof)) {
				t.Fatalf("%q at offset %d reads again as %q: %v", args, in.offset, again, err)
			}
			c := change.Command{Args: args}
			redislink.Effects(c, func(int, []byte, bool) {})
			redislink.MayEmpty(c)
			redislink.FlushesLibraries(c)
		}
	})
}
