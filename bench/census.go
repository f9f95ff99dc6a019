package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

var le = binary.LittleEndian

// event is a binlog event, read by code that is not binweave's.
type event []byte

func (e event) kind() replication.EventType { return replication.EventType(e[4]) }
func (e event) summed() []byte              { return e[:len(e)-replication.BinlogChecksumLength] }

// The fields of a GTID event.
const (
	uuidField      = replication.EventHeaderSize + 1
	numberField    = uuidField + 16
	committedField = numberField + 8 + 1 + 16
)

func (e event) number() int64 { return int64(le.Uint64(e[numberField:])) }

// eachEvent reads the files that match a pattern.
func eachEvent(pattern string, visit func(event) error) error {
	files, err := filepath.Glob(pattern)
	for _, name := range files {
		if err := eachEventOf(name, visit); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return err
}

func eachEventOf(name string, visit func(event) error) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	in := bufio.NewReaderSize(file, 1<<20)
	_, err = in.Discard(len(replication.BinLogFileHeader))
	for e := event(nil); err == nil; {
		var header []byte
		if header, err = in.Peek(replication.EventHeaderSize); len(header) == 0 && errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			size := int(le.Uint32(header[9:]))
			e = slices.Grow(e[:0], size)[:size]
			if _, err = io.ReadFull(in, e); err == nil {
				err = visit(e)
			}
		}
	}
	return err
}

// census is what a set of binlog files holds.
type census struct {
	gtids        mysql.MysqlGTIDSet
	transactions int64
	// sequenceEvents is how many of them are no user's.
	sequenceEvents int64
	// rows sums the checksums of the rows events' rows, and commits counts the XID
	// events; both apart from the sequence table's.
	rows, commits uint64
	bytes         int64
}

// takeCensus reads the files that match the patterns, and verifies their checksums.
func takeCensus(patterns ...string) (census, error) {
	c := census{gtids: mysql.NewMysqlGTIDSet()}
	own := false
	for _, pattern := range patterns {
		err := eachEvent(pattern, func(e event) error {
			c.bytes += int64(len(e))
			// The format description of a file that is still open has a flag that its checksum leaves out.
			if e.kind() != replication.FORMAT_DESCRIPTION_EVENT && crc32.ChecksumIEEE(e.summed()) != le.Uint32(e[len(e.summed()):]) {
				return errors.New("an event has a wrong checksum")
			}
			switch e.kind() {
			case replication.GTID_EVENT:
				c.gtids.AddGTID([16]byte(e[uuidField:]), e.number())
				c.transactions++
			case replication.TABLE_MAP_EVENT:
				const name = replication.EventHeaderSize + 9
				own = string(e[name:name+int(e[name-1])]) == "binweave"
			case replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2:
				if afterTableID := replication.EventHeaderSize + 6; !own {
					c.rows += uint64(crc32.ChecksumIEEE(e.summed()[afterTableID:]))
				} else {
					c.sequenceEvents++
				}
			case replication.XID_EVENT:
				if !own {
					c.commits++
				}
			}
			return nil
		})
		if err != nil {
			return c, err
		}
	}
	return c, nil
}

// sameAs returns an error unless c has each of want's transactions once, with all their rows.
func (c *census) sameAs(want census) error {
	if c.transactions != want.transactions || c.rows != want.rows || c.commits != want.commits || !c.gtids.Equal(&want.gtids) {
		return fmt.Errorf("the output has %d transactions (%s), %d commits and rows that sum to %x; the nodes have %d (%s), %d and %x",
			c.transactions, &c.gtids, c.commits, c.rows, want.transactions, &want.gtids, want.commits, want.rows)
	}
	return nil
}

func countGTIDs(text string) (n int64, err error) {
	set := mysql.NewMysqlGTIDSet()
	err = set.Update(text)
	for _, tags := range set {
		for _, intervals := range tags {
			for _, interval := range intervals {
				n += interval.Stop - interval.Start
			}
		}
	}
	return n, err
}
