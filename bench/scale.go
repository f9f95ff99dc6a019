package main

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/binweave/binweave/internal/testkit/mysqltest"
)

const scaleTarget = 0.8

// against races binweave on a harder backlog against itself on the plain one.
// Files that are read directly come from the disk for both, since only a short backlog fits in memory.
func (b *bench) against(measure string, hard []object, hardCensus census, plain []object, plainCensus census) (ours drains, err error) {
	var theirs drains
	cold := func() error { return errors.Join(uncache(hard), uncache(plain)) }
	if err = b.repeat(cold, b.drain(&ours, hard, hardCensus), b.drain(&theirs, plain, plainCensus)); err == nil {
		b.add(figure{measure: measure, unit: "k txn/s", ours: ours.rate, theirs: theirs.rate, atLeast: scaleTarget})
	}
	return ours, err
}

func (b *bench) manyChannels(plain *backlog) error {
	many, err := makeBacklog(32, oneRow, b.size)
	if err != nil {
		return err
	}
	defer many.close()
	ours, err := b.against("32 channels: against 2", many.dumped(), many.census, plain.dumped(), plain.census)
	if err != nil {
		return err
	}
	b.add(figure{measure: "Peak memory, 32 channels", unit: "MiB", ours: ours.peakRSS.worst(), atMost: memoryTarget})

	err = many.fill(func(node int) error {
		if node > 0 {
			return nil
		}
		statements := []string{"SET sql_log_bin = 0", "CREATE TABLE rw1.large (v LONGBLOB) ENGINE = BLACKHOLE", "SET sql_log_bin = 1",
			"INSERT INTO rw1.large SELECT REPEAT('v', 1e6) FROM JSON_TABLE('[0" + strings.Repeat(",0", int(5*b.size/1e6)) + "]', '$[*]' COLUMNS (n INT PATH '$')) j"}
		return many.nodes[0].Exec(statements...)
	})
	var large drains
	if err = errors.Join(err, b.drain(&large, many.dumped(), many.census)()); err == nil {
		b.add(figure{measure: fmt.Sprintf("Peak memory, 32 channels and a transaction of %s GB", short(5*float64(b.size)/1e9)), unit: "MiB", ours: large.peakRSS, atMost: memoryTarget})
	}
	return err
}

// longBacklog repeats each node's transactions ten times, under new GTIDs, in files that are read directly.
func (b *bench) longBacklog(plain *backlog) error {
	dir, err := os.MkdirTemp("", "binweave-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var channels []object
	for i, node := range plain.nodes {
		folder := filepath.Join(dir, nodeName(i))
		if err := errors.Join(os.Mkdir(folder, 0o700), repeatBinlog(filepath.Join(node.DataDir, "binlog.[0-9]*"), folder, 10)); err != nil {
			return err
		}
		channels = append(channels, object{"name": nodeName(i), "binlog_dir": folder})
	}
	long, err := takeCensus(filepath.Join(dir, "*", "*"))
	syscall.Sync()
	if err == nil {
		_, err = b.against("Ten times the backlog: against once, both by direct read", channels, long, plain.direct(), plain.census)
	}
	return err
}

func repeatBinlog(pattern, folder string, times int) error {
	var number uint64
	for n := 1; n <= times; n++ {
		file, err := os.Create(filepath.Join(folder, fmt.Sprintf("binlog.%06d", n)))
		if err != nil {
			return err
		}
		out := bufio.NewWriterSize(file, 1<<20)
		at, _ := out.Write(replication.BinLogFileHeader) // Flush reports any error
		var last event
		put := func(e event) {
			le.PutUint32(e[9:], uint32(len(e)))
			le.PutUint32(e[13:], uint32(at+len(e)))
			le.PutUint32(e[len(e.summed()):], crc32.ChecksumIEEE(e.summed()))
			_, _ = out.Write(e)
			at, last = at+len(e), append(last[:0], e[:replication.EventHeaderSize]...)
		}
		err = eachEvent(pattern, func(e event) error {
			switch e.kind() {
			case replication.GTID_EVENT:
				number++
				le.PutUint64(e[numberField:], number)
			case replication.ROTATE_EVENT, replication.PREVIOUS_GTIDS_EVENT, replication.STOP_EVENT:
				return nil
			case replication.FORMAT_DESCRIPTION_EVENT:
				e[17] = 0
				if last != nil { // the flags, of which one says that the file is open
					return nil
				}
			}
			put(e)
			return nil
		})
		last[4] = byte(replication.ROTATE_EVENT)
		if n < times {
			put(slices.Concat(last, le.AppendUint64(nil, 4), fmt.Appendf(nil, "binlog.%06d", n+1), make([]byte, 4)))
		}
		if err = errors.Join(err, out.Flush(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// lockedTables has 10,000 tables pass between two nodes, each after every 20 transactions.
func (b *bench) lockedTables(plain *backlog) error {
	const tables, perTurn = 10_000, 20
	moving, err := startNodes(2, oneRow, "--table-open-cache=20000", "--table-open-cache-instances=1", "--table-definition-cache=20000", "--max-prepared-stmt-count=20000")
	if err != nil {
		return err
	}
	defer moving.close()
	turns := max(b.size/oneRow.size/tables/perTurn, 2)
	err = moving.fill(func(node int) error {
		statements := []string{"SET sql_log_bin = 0", "CREATE DATABASE binweave", mysqltest.SequenceTable + " ENGINE = BLACKHOLE", "CREATE DATABASE shop", "USE shop"}
		for t := range tables {
			statements = append(statements, fmt.Sprintf("CREATE TABLE t%d %s ENGINE = BLACKHOLE", t, columns))
		}
		// Turn n of table t has the lock 2(n × tables + t) + 1, and the unlock after it.
		err := moving.nodes[node].Exec(append(statements, fmt.Sprintf(`CREATE PROCEDURE fill() BEGIN
			DECLARE n, i INT DEFAULT 0;
			WHILE n < %d DO
				IF (n DIV %[2]d + n) %% 2 = %[3]d THEN
					INSERT INTO binweave.sequence_events VALUES (2 * n + 1, 'lock', 'shop', CONCAT('t', n %% %[2]d), IF(n < %[2]d, 0, 2 * (n - %[2]d) + 2), '');
					SET @insert = CONCAT('INSERT INTO t', n %% %[2]d, ' VALUES (?, 1, @c, @p)'), i = 0;
					PREPARE one FROM @insert;
					WHILE i < %[4]d DO SET i = i + 1, @id = n * %[4]d + i; EXECUTE one USING @id; END WHILE;
					INSERT INTO binweave.sequence_events VALUES (2 * n + 2, 'unlock', 'shop', CONCAT('t', n %% %[2]d), 0, '');
				END IF;
				SET n = n + 1;
			END WHILE; END`, turns*tables, tables, node, perTurn))...)
		return errors.Join(err, moving.nodes[node].Script(strings.NewReader("SET @c = REPEAT('c', 119), @p = REPEAT('p', 59); CALL shop.fill()")))
	})
	if err == nil {
		_, err = b.against("10,000 locked tables with constant handoffs: against none", moving.dumped(), moving.census, plain.dumped(), plain.census)
	}
	return err
}
