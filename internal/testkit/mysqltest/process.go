package mysqltest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// Process is a child that, on Linux, dies with this process however that ends.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error // set before done is closed
}

// Spawn starts cmd.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	dieWithParent(cmd)
	started := make(chan error)
	go func() {
		// The kernel signals the child when the thread that forked it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns what [exec.Cmd.Wait] does. After [WaitLimit] it kills the process.
func (p *Process) Wait() error {
	select {
	case <-p.done:
		return p.err
	case <-time.After(WaitLimit):
		p.Kill()
		return fmt.Errorf("%s did not exit: %w", p.cmd.Path, ErrWaitLimit)
	}
}

// Stop sends sig and waits. It returns nil if the exit status is 0.
func (p *Process) Stop(sig os.Signal) error {
	_ = p.cmd.Process.Signal(sig) // fails only if it has already ended, which Wait reports
	return p.Wait()
}

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has already ended
	<-p.done
}
