package server

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
)

// backlog writes two nodes' binlogs of one-row transactions, and returns their size.
func backlog(t testing.TB, transactions int64) (cfg config.Config, size int64) {
	cfg = *config.Default("")
	for i, name := range []string{"east", "west"} {
		h := binlog.Header{ServerID: uint32(i + 1)}
		file := binlog.AppendFormat([]byte(binlog.Magic), h, binlog.FirstEvent)
		event := func(kind binlog.Type, body string) {
			file = binlog.AppendEvent(file, h, kind, 0, int64(len(file)), []byte(body))
		}
		const tableID = "\x07\x00\x00\x00\x00\x00"
		for n := range transactions / 2 {
			g := binlog.GTIDEvent{Header: h, GTID: binlog.GTID{Series: binlog.Series{UUID: binlog.UUID{byte(i + 1)}}, Number: n + 1}, Sequence: n + 1, LastCommitted: n}
			g.Stamp(n + 1)
			file = g.Append(file, int64(len(file)), 0)
			event(binlog.TypeQuery, string(make([]byte, 14))+"BEGIN")
			event(binlog.TypeTableMap, tableID+"\x01\x00\x04"+name+"\x00\x01t\x00\x01\x03\x00\x00")
			event(binlog.TypeWriteRows, tableID+"\x01\x00\x02\x00\x01\xff"+string(make([]byte, 200)))
			event(binlog.TypeXID, "12345678")
		}
		channel := config.DefaultChannel(name)
		channel.BinlogDir = filepath.Join(t.TempDir(), "binlog.000001")
		if err := os.WriteFile(channel.BinlogDir, file, 0o600); err != nil {
			t.Fatal(err)
		}
		cfg.Channels, size = append(cfg.Channels, channel), size+int64(len(file))
	}
	return cfg, size
}

// mergeAll takes the path of a server: channels, relay, merger and storage. It returns the output's size.
func mergeAll(t testing.TB, cfg config.Config) int64 {
	out := t.TempDir()
	defer os.RemoveAll(out)
	if err := Merge(t.Context(), cfg, out, zap.NewNop(), func(int64, int64) {}); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(filepath.Join(out, "global-bin.000001"))
	if err != nil {
		t.Fatal(err)
	}
	return info.Size()
}

func TestMergingAllocatesNothingPerEvent(t *testing.T) {
	allocations := func(transactions int64) int64 {
		cfg, size := backlog(t, transactions)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		merged := mergeAll(t, cfg)
		runtime.ReadMemStats(&after)
		if merged < size*99/100 {
			t.Fatalf("merged %d of %d bytes", merged, size)
		}
		return int64(after.Mallocs - before.Mallocs)
	}
	const more = 100_000
	if extra := allocations(1000+more) - allocations(1000); extra > more/20 { // those of each block and commit
		t.Errorf("%d more transactions took %d more allocations", more, extra)
	}
}

func BenchmarkMerge(b *testing.B) {
	cfg, size := backlog(b, 200_000)
	b.SetBytes(size)
	b.ReportAllocs()
	for b.Loop() {
		mergeAll(b, cfg)
	}
}
