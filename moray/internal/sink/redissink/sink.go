// Package redissink writes Redis's own commands, or rows as keys, to a Redis.
//
//   - A batch is one script, which checks the flow's record first and replaces
//     it last. So it is atomic, for readers, for replicas and in the AOF.
//   - Redis undoes nothing. If it refuses a command, the script notes how far it
//     came, and the flow goes on from that very command.
//   - Rows are written so that writing them again does no harm.
package redissink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/binweave/binweave/internal/binlog"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/redislink"
	"github.com/binweave/binweave/moray/internal/sink/plain"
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
	marks  *marks
	shapes plain.Cache[*shape]
	// own says of servers whether they are the target. It belongs to Began.
	own map[binlog.UUID]bool
}

// New returns a sink that is not yet open.
func New(cfg config.Sink, dir string) *serial.Sink {
	t := &target{cfg: cfg, own: map[binlog.UUID]bool{}}
	return serial.New(t, serial.Options{
		Name: redislink.Name(cfg.Link, cfg.Sentinel), Dir: dir, Size: batchSize, Count: batchCount, Loose: true, Began: t.began,
	})
}

func connect(ctx context.Context, cfg config.Sink) (*redislink.Client, map[string]string, error) {
	address, _, err := redislink.Locate(ctx, cfg.Link, cfg.Sentinel)
	if err != nil {
		return nil, nil, err
	}
	client := redislink.New(ctx, cfg.Link, address)
	info, err := client.Describe(ctx)
	if err == nil && info["role"] != "master" {
		err = fmt.Errorf("%s is a replica; name its primary, or the group under sentinel", address)
	}
	if err != nil {
		client.Close()
		return nil, nil, err
	}
	return client, info, nil
}

// Load implements serial.Target.
func (t *target) Load(ctx context.Context, flow string) (found serial.Stored, err error) {
	t.client.Close()
	t.ctx, t.flow, t.key = ctx, flow, redislink.ProgressPrefix+flow
	if t.client, _, err = connect(ctx, t.cfg); err != nil {
		return found, err
	}
	fields, err := t.client.HGetAll(ctx, t.key).Result()
	if err != nil {
		return found, fmt.Errorf("reading %s at %s: %w", t.key, t.client.Address, err)
	}
	if _, err := identities(ctx, t.client, t.key); err != nil {
		return found, err
	}
	go keepIdentities(ctx, t.client, t.key)
	t.record, t.resume = fields[recordField], parseResume(fields[resumeField])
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
	if b.Claims && t.resume != (resume{}) {
		t.script.addWords(0, "HSET", t.key, resumeField, t.resume.String())
	}
	rows := t.rows(ctx)
	for txn, err := range b.Txns {
		if err != nil {
			return err
		}
		switch t.script.begin(txn); {
		case txn.Sweep != 0:
			err = t.sweep(ctx, txn.Sweep)
		case len(txn.Commands) > 0:
			t.commands(txn)
		default:
			err = rows.Walk(txn)
		}
		if err != nil {
			return err
		}
	}
	return t.run(ctx, string(b.New))
}

func (t *target) commands(txn *change.Txn) {
	t.script.counted = true
	for _, c := range txn.Commands {
		if t.marks.add(c); txn.ID == t.resume.id && t.script.skip(t.resume.ran) {
			continue
		}
		if swapsFirstDatabase(c) {
			// The progress hash would go along to the other database. The script's end writes it anew.
			t.script.addOwn(0, "DEL", t.key)
		}
		t.script.add(c.DB, c.Args...)
	}
}

func swapsFirstDatabase(c change.Command) bool {
	return string(c.Args[0]) == "SWAPDB" && slices.ContainsFunc(c.Args[1:], func(db []byte) bool { return string(db) == "0" })
}

// flush runs what the script has so far, and leaves the record as it is.
func (t *target) flush(ctx context.Context) error {
	txn := t.script.txn
	err := t.run(ctx, t.record)
	t.script.reset()
	t.script.begin(txn)
	return err
}

// Close implements serial.Target.
func (t *target) Close() { t.client.Close() }

// Check adds what would stop a flow at its target, or weaken a guarantee.
func Check(ctx context.Context, flow config.Flow, cfg config.Sink, found *change.Findings) error {
	client, info, err := connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer client.Close()
	key := redislink.ProgressPrefix + flow.Name
	written, err := client.Eval(ctx, "return redis.call('EXISTS', KEYS[1])", []string{key}).Bool()
	if err != nil {
		return errors.Join(errors.New("the account must be able to run EVAL, and any command on any key"), err)
	}
	if strings.HasPrefix(info["maxmemory_policy"], "allkeys") && info["maxmemory"] != "0" {
		found.Addf(change.LevelWarning, "maxmemory-policy is %s, so the server may evict %s, which stops the flow; use a volatile policy, and give the keys a ttl", info["maxmemory_policy"], key)
	}
	if info["aof_enabled"] == "0" {
		found.Addf(change.LevelWarning, "appendonly is off, so a restart of the server loses what was applied; the flow notices, and must bring it again")
	}
	if flow.CarriesCommands() && flow.Source.Redis.Copy == config.CopyAlways && !written && len(redislink.Databases(info)) > 0 {
		found.Addf(change.LevelWarning, "the target has keys, and the first copy will remove those that the source lacks; to keep them, set copy: first")
	}
	return nil
}
