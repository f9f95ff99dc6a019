package pluginsink

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/binweave/binweave/internal/mysql/binlog"
	"github.com/binweave/binweave/moray/internal/change"
	"github.com/binweave/binweave/moray/internal/config"
	"github.com/binweave/binweave/moray/internal/sink/serial"
)

const (
	// exitTimeout is how long a plugin may take to exit once its input has ended.
	exitTimeout = 2 * time.Second
	maxLine     = 1 << 20
)

// process is a running plugin.
type process struct {
	timeout time.Duration
	input   *os.File
	// lines has what it prints, and is closed when it prints no more.
	lines chan []byte
	kill  context.CancelFunc
	// exited is closed once status is set.
	exited chan struct{}
	status error
	// lastStderr is the last line of its standard error.
	lastStderr atomic.Pointer[string]
}

func start(ctx context.Context, cfg config.Plugin, log *zap.Logger) (*process, error) {
	theirs, ours, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &process{timeout: cfg.Timeout, input: ours, lines: make(chan []byte, 1), exited: make(chan struct{})}
	ctx, p.kill = context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, cfg.Command[0], cfg.Command[1:]...)
	output, outputEnd := io.Pipe()
	remarks, remarksEnd := io.Pipe()
	// It is asked to leave by the end of its input, and killed after the grace.
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Cancel, cmd.WaitDelay = cfg.Dir, theirs, outputEnd, remarksEnd, ours.Close, exitTimeout
	if err := cmd.Start(); err != nil {
		p.kill()
		return nil, errors.Join(change.Haltf(binlog.GTID{}, "", "the plugin cannot be started: %w; correct its command", err), ours.Close())
	}
	var readers sync.WaitGroup
	readers.Go(func() {
		defer close(p.lines)
		eachLine(output, func(line []byte) {
			select {
			case p.lines <- line:
			default: // the line before it was not asked for, and is fault enough
			}
		})
	})
	readers.Go(func() {
		eachLine(remarks, func(line []byte) {
			p.lastStderr.Store(new(fmt.Sprintf("%.500s", line)))
			log.Info("the plugin says: " + *p.lastStderr.Load())
		})
	})
	go func() {
		defer close(p.exited)
		p.status = errors.Join(cmd.Wait(), outputEnd.Close(), remarksEnd.Close())
		readers.Wait()
	}()
	return p, nil
}

// eachLine visits those that are not blank, in pieces of maxLine at most.
func eachLine(from io.Reader, visit func([]byte)) {
	for in := bufio.NewReaderSize(from, maxLine); ; {
		line, _, err := in.ReadLine()
		if err != nil {
			return
		} else if line = bytes.TrimSpace(line); len(line) > 0 {
			visit(bytes.Clone(line))
		}
	}
}

// stop returns once the plugin has exited. It may be called on nil.
func (p *process) stop() {
	if p != nil {
		_ = p.input.SetWriteDeadline(time.Now().Add(exitTimeout / 10)) // the end of its input says the same
		_, _ = p.input.WriteString(`{"duty":"close"}` + "\n")
		p.kill()
		<-p.exited
		_ = p.input.Close() // it is closed already, unless the plugin left by itself
	}
}

func protocolError(line []byte) error {
	return serial.TargetFaultf("", "the plugin has printed %.200q, which is not the answer that was due; it must keep its standard output for the protocol", line)
}

// exitError returns the error for a plugin that has stopped reading or printing.
func (p *process) exitError() error {
	select {
	case <-p.exited:
	case <-time.After(exitTimeout):
		return errors.New("the plugin has closed its input or its output")
	}
	text := "the plugin has exited"
	if p.status != nil {
		text += " with " + p.status.Error()
	}
	if words := p.lastStderr.Load(); words != nil {
		text += ", after saying: " + *words
	}
	return errors.New(text)
}

func (p *process) timeoutError() error {
	return fmt.Errorf("the plugin has been silent for %v; fix it, or raise timeout", p.timeout)
}

// send sends a line that has no answer.
func (p *process) send(line []byte) error {
	select {
	case line, more := <-p.lines:
		if more {
			return protocolError(line)
		}
		return p.exitError()
	default:
	}
	_ = p.input.SetWriteDeadline(time.Now().Add(p.timeout)) // writing fails as well then
	if _, err := p.input.Write(append(line, '\n')); errors.Is(err, os.ErrDeadlineExceeded) {
		return p.timeoutError()
	} else if err != nil {
		return p.exitError()
	}
	return nil
}

// request returns the answer to a request, and the line that it came in.
func (p *process) request(request any) (a answer, line []byte, err error) {
	if line, err = json.Marshal(request); err != nil {
		return a, nil, err
	} else if err := p.send(line); err != nil {
		return a, nil, err
	}
	select {
	case <-time.After(p.timeout):
		return a, nil, p.timeoutError()
	case line, more := <-p.lines:
		if !more {
			return a, nil, p.exitError()
		} else if json.Unmarshal(line, &a) != nil {
			return a, nil, protocolError(line)
		}
		return a, line, nil
	}
}
