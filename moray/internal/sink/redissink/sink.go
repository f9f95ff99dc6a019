// Package redissink writes Redis's own commands, or rows as keys, to a Redis.
//
//   - A batch is one script, which checks the flow's record first and replaces
//     it last. So it is atomic, for readers, for replicas and in the AOF.
//   - Redis undoes nothing. If it refuses a command, the script notes how far it
//     came, and the flow goes on from that very command.
//   - Rows are written so that writing them again does no harm.
//   - The sink lists the keys that it writes. A full copy, a flush and TRUNCATE remove
//     only those, unless the source says that the target is the flow's alone.
package redissink

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/rowformat"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

// A script holds the server up for as long as it runs: some 20 ms at these bounds.
const batchSize, batchCount = 4 << 20, 5000

// The fields of the progress hash, besides redislink.OriginField.
const (
	recordField = "record"
	// resumeField has a transaction that was refused half way, and how many of its commands ran.
	resumeField = "resume"
	// knownField lists replication ids that the target has had.
	knownField = "known"
)

func namesField(page int) string { return "names:" + strconv.Itoa(page) }

// settingsEvery is how often a flow that writes looks at the target's settings again.
const settingsEvery = time.Second

type target struct {
	cfg    config.Sink
	flow   string
	key    string
	client *redislink.Client
	// ctx is that of Load, for Began.
	ctx context.Context

	// record is the field as it stands, with the note of a refusal if there is one.
	record string
	resume resume
	script script
	shapes rowformat.Cache[*shape]
	// names is the present batch's, and copy is nil unless a full copy is under way.
	names *serial.Names
	copy  *fullCopy
	// written is nil if the flow keeps no list of its keys. It is read when first needed, and again after a fault.
	written       *written
	writtenLoaded bool
	// info is the target's INFO, as of infoTime.
	info     map[string]string
	infoTime time.Time
	// own says of servers whether they are the target. It belongs to Began.
	own map[binlog.UUID]bool
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	t := &target{cfg: cfg, own: map[binlog.UUID]bool{}}
	return serial.New(t, serial.Options{
		Name: redislink.Name(cfg.Link, cfg.Sentinel), Dir: dir, Size: batchSize, Count: batchCount, Loose: true, Began: t.began, Alone: needsScan,
	})
}

// fields reads some of the progress hash, with "" for one that it lacks.
func (t *target) fields(ctx context.Context, names ...string) ([]string, error) {
	values, err := t.client.HMGet(ctx, t.key, names...).Result()
	if err != nil {
		return nil, fmt.Errorf("reading %s at %s: %w", t.key, t.client.Address, err)
	}
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i], _ = value.(string)
	}
	return texts, nil
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.client.Close()
	t.ctx, t.flow, t.key = ctx, flow, redislink.ProgressPrefix+flow
	if t.client, t.info, err = connect(ctx, t.cfg); err != nil {
		return found, err
	}
	t.infoTime, t.writtenLoaded = time.Now(), false
	names := []string{recordField, resumeField}
	for page := range serial.NamePages {
		names = append(names, namesField(page))
	}
	fields, err := t.fields(ctx, names...)
	if err != nil {
		return found, err
	}
	for _, page := range fields[2:] {
		if page != "" {
			found.Names = append(found.Names, []byte(page))
		}
	}
	if _, err := identities(ctx, t.client, t.key); err != nil {
		return found, err
	}
	go keepIdentities(ctx, t.client, t.key)
	t.record, t.resume = fields[0], parseResume(fields[1])
	if t.record == "" { // the source numbers its transactions anew
		t.resume = resume{}
	}
	record, note, torn := strings.Cut(t.record, "\n")
	if record != "" {
		found.Record = []byte(record)
	}
	if torn {
		if found.Beyond, t.resume, err = readNote(note); err != nil {
			return found, change.Haltf(binlog.GTID{}, "", "%s at %s is damaged: %w", t.key, t.client.Address, err)
		}
	}
	return found, nil
}

// Apply implements serial.Target.
func (t *target) Apply(ctx context.Context, b serial.Batch) error {
	t.script.reset()
	t.names = b.Names
	err := t.apply(ctx, b)
	if err != nil { // both are ahead of the target now
		t.writtenLoaded, t.shapes = false, nil
	}
	return err
}

func (t *target) apply(ctx context.Context, b serial.Batch) error {
	if b.Claims && t.resume != (resume{}) {
		t.script.addWords(0, "HSET", t.key, resumeField, t.resume.String())
	} else if b.Claims {
		t.script.addWords(0, "HDEL", t.key, resumeField)
	}
	rows := t.rows(ctx)
	err := b.Each(func(txn *change.Txn) error {
		if t.script.txn == nil {
			if err := t.prepare(ctx, txn); err != nil {
				return err
			}
		}
		t.script.begin(txn)
		switch {
		case txn.Sweep != 0:
			err := t.sweep(ctx, txn)
			if halt, halts := errors.AsType[*change.HaltError](err); halts { // no part of a copy can be skipped
				return serial.TargetFaultf("", "%v", halt.Err)
			}
			return err
		case len(txn.Commands) > 0:
			return t.commands(ctx, txn)
		}
		t.startWritten(b.First)
		return rows.Walk(txn)
	})
	if err != nil {
		return err
	}
	return t.run(ctx, string(b.New))
}

// prepare comes before the first transaction of a batch.
func (t *target) prepare(ctx context.Context, first *change.Txn) error {
	if time.Since(t.infoTime) > settingsEvery {
		info, err := t.client.Info(ctx, "memory").Result()
		if err != nil {
			return err
		}
		t.info, t.infoTime = redislink.Fields(info), time.Now()
	}
	if err := checkEviction(t.client.Address, t.info, first.Sweep != 0 || len(first.Commands) > 0); err != nil {
		return err
	} else if err := t.loadWritten(ctx); err != nil {
		return err
	}
	// A copy relies on the list having every key that it has brought, also those that have expired since.
	if t.copy != nil {
		return nil
	}
	return t.compactLog(ctx)
}

// flush runs what the script has so far, and leaves the record as it is.
func (t *target) flush(ctx context.Context) error {
	txn := t.script.txn
	err := t.run(ctx, t.record)
	t.script.reset()
	if txn != nil {
		t.script.begin(txn)
	}
	return err
}

// Close implements serial.Target.
func (t *target) Close() { t.client.Close() }
