package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"path/filepath"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// census is what a set of binlog files holds, by a parser that is not binweave's.
type census struct {
	gtids        mysql.MysqlGTIDSet
	transactions int64
	rowBytes     int64 // in rows events
	bytes        int64
}

// takeCensus reads the files that match the patterns, and verifies their checksums.
func takeCensus(patterns ...string) (census, error) {
	c := census{gtids: mysql.NewMysqlGTIDSet()}
	for _, pattern := range patterns {
		files, err := filepath.Glob(pattern)
		if err != nil {
			return c, err
		}
		for _, file := range files {
			parser := replication.NewBinlogParser()
			parser.SetRawMode(true)
			if err := parser.ParseFile(file, 0, c.add); err != nil {
				return c, fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	return c, nil
}

func (c *census) add(e *replication.BinlogEvent) error {
	c.bytes += int64(len(e.RawData))
	// The parser's own check rejects the format description of a file that is still open.
	summed := e.RawData[:len(e.RawData)-replication.BinlogChecksumLength]
	if e.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT && crc32.ChecksumIEEE(summed) != binary.LittleEndian.Uint32(e.RawData[len(summed):]) {
		return fmt.Errorf("wrong checksum in the event that ends at %d", e.Header.LogPos)
	}
	switch e.Header.EventType {
	case replication.GTID_EVENT:
		var gtid replication.GTIDEvent
		if err := gtid.Decode(summed[replication.EventHeaderSize:]); err != nil {
			return err
		}
		c.gtids.AddGTID([16]byte(gtid.SID), gtid.GNO)
		c.transactions++
	case replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2:
		c.rowBytes += int64(len(e.RawData))
	}
	return nil
}

// sameAs returns an error unless c has each of want's transactions once, with all their rows.
func (c *census) sameAs(want census) error {
	if c.transactions != want.transactions || c.rowBytes != want.rowBytes || !c.gtids.Equal(&want.gtids) {
		return fmt.Errorf("the output has %d transactions (%s) and %d bytes of rows; the nodes have %d (%s) and %d",
			c.transactions, &c.gtids, c.rowBytes, want.transactions, &want.gtids, want.rowBytes)
	}
	return nil
}
