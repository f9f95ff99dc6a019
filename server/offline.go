package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/binweave/binweave/channel"
	"github.com/binweave/binweave/internal/config"
	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/merge"
	"github.com/binweave/binweave/storage"
)

// Progress is told, now and then, how many of the input's bytes are read.
type Progress func(done, total int64)

// Merge merges the files of cfg's channels into the folder out, which gets all
// of the result or nothing. cfg.DataDir is not used.
func Merge(ctx context.Context, cfg config.Config, out string, logger *zap.Logger, progress Progress) (err error) {
	if earlier, _ := filepath.Glob(filepath.Join(out, storage.BaseName+".[0-9]*")); len(earlier) > 0 {
		return fmt.Errorf("%s already holds %s; merge into an empty folder", out, filepath.Base(earlier[0]))
	}
	if err := os.MkdirAll(out, 0o750); err != nil {
		return err
	}
	if cfg.DataDir, err = os.MkdirTemp(out, ".merging-"); err != nil {
		return err
	}
	defer os.RemoveAll(cfg.DataDir)
	log, err := storage.Open(logOptions(&cfg))
	if err != nil {
		return err
	}
	p := &Pipeline{env: env{cfg: &cfg, logger: logger, log: &Log{Log: log}}, offline: true}
	if err = p.open(); err == nil {
		err = errors.Join(p.mergeFiles(ctx, progress), p.Close())
	}
	if err := errors.Join(err, p.log.Close()); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(out, offlineIndexDir)); err != nil {
		return err
	}
	err = os.Rename(filepath.Join(cfg.DataDir, indexDir), filepath.Join(out, offlineIndexDir))
	for _, f := range p.log.Files() {
		err = errors.Join(err, os.Rename(filepath.Join(cfg.DataDir, binlogDir, f.Name), filepath.Join(out, f.Name)))
	}
	return err
}

// offlineChannel is a channel with the files that it is to read.
type offlineChannel struct {
	*channel.Channel
	files []storage.File
}

func (p *Pipeline) mergeFiles(ctx context.Context, progress Progress) error {
	var inputs []*merge.Input
	var channels []offlineChannel
	for _, cfg := range p.cfg.Channels {
		files, err := listFiles(cfg.BinlogDir)
		if err != nil {
			return fmt.Errorf("channel %s: %w", cfg.Name, err)
		}
		in, err := p.Merger.Open(cfg.Name)
		if err != nil {
			return err
		}
		inputs, channels = append(inputs, in), append(channels, offlineChannel{p.newChannel(cfg, in), files})
	}

	g, ctx := errgroup.WithContext(ctx)
	ctx, finished := context.WithCancel(ctx)
	defer finished()
	for i, c := range channels {
		g.Go(func() error {
			err := c.Run(ctx)
			if err == nil && ctx.Err() == nil {
				inputs[i].End()
			}
			return err
		})
	}
	g.Go(func() error { return p.relay.Run(ctx) })
	g.Go(func() error {
		defer finished()
		return p.Merger.Run(ctx, inputs)
	})
	for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; {
		select {
		case <-tick:
			progress(bytesRead(channels))
		case <-ctx.Done():
		}
	}
	return g.Wait()
}

func listFiles(path string) (files []storage.File, err error) {
	paths, err := channel.Files(path)
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		files = append(files, storage.File{Name: info.Name(), Size: info.Size()})
	}
	return files, err
}

func bytesRead(channels []offlineChannel) (done, total int64) {
	for _, c := range channels {
		at := c.Status().Position
		for _, f := range c.files {
			total += f.Size
			if f.Name == at.File {
				done += min(at.Offset, f.Size)
			} else if at.Compare(binlog.Position{File: f.Name}) > 0 {
				done += f.Size
			}
		}
	}
	return done, total
}
