package handoff

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"
)

const hookTimeout = 30 * time.Second

// runHook tells the user's program of a move. Names reach it as variables, never through a shell.
func (j *job) runHook(mv *move) error {
	path := j.cluster.Config.HandoffHook
	if path == "" {
		return nil
	}
	node, err := j.cluster.Find(mv.To)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(j.ctx, hookTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(), "BINWEAVE_DB="+mv.DB, "BINWEAVE_TABLE="+mv.Table, "BINWEAVE_FROM="+mv.From, "BINWEAVE_TO="+mv.To,
		"BINWEAVE_HOST="+node.Host, fmt.Sprint("BINWEAVE_PORT=", node.Port), fmt.Sprint("BINWEAVE_SEQ=", mv.Lock))
	if out, err := cmd.CombinedOutput(); err != nil {
		out = bytes.TrimSpace(out)
		return fmt.Errorf("%s: %w: %s", path, err, out[max(0, len(out)-500):])
	}
	return nil
}
