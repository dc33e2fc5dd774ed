package fabric

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/fault/netem"
)

const (
	// answerTimeout is how long a member gets that is not known to be stopped.
	answerTimeout = 2 * time.Second
	// deathTimeout is how long one gets to lose its unflushed data and end.
	deathTimeout = 30 * time.Second
	// stopCheckInterval is how often a member that has not answered is looked at.
	stopCheckInterval = 5 * time.Millisecond
)

// Outcome is how the members took a command.
type Outcome struct {
	// Command has the seed that was used.
	Command netem.Command
	// Obeying counts the devices that answered, and Ended those whose process a power cut has ended.
	Obeying, Ended int
	// Stopped holds the processes that did not answer. They obey as soon as they run.
	Stopped []int
}

// Do gives a command, and returns when every running member obeys it.
func (f *Fabric) Do(c netem.Command) (Outcome, error) {
	if err := c.Check(); err != nil {
		return Outcome{}, err
	}
	if c.Seed == 0 && (c.Action == netem.PowerCut || c.Rates != netem.Rates{}) {
		c.Seed = netem.NewSeed()
	}
	if err := f.append(c); err != nil {
		return Outcome{}, err
	}
	names, err := f.sockets(obeySuffix)
	answers, failures := make([]byte, len(names)), make([]error, len(names))
	var waiting sync.WaitGroup
	for i, name := range names {
		waiting.Go(func() { answers[i], failures[i] = f.await(name) })
	}
	waiting.Wait()
	outcome := Outcome{Command: c}
	for i, failure := range failures {
		switch {
		case errors.Is(failure, errLeft):
		case errors.Is(failure, errStopped):
			outcome.Stopped = append(outcome.Stopped, ownPID(names[i]))
		case failure != nil:
			err = errors.Join(err, fmt.Errorf("the command is in force, but process %d could not be waited for: %w", ownPID(names[i]), failure))
		case answers[i] == answerDying:
			outcome.Ended++
		default:
			outcome.Obeying++
		}
	}
	slices.Sort(outcome.Stopped)
	outcome.Stopped = slices.Compact(outcome.Stopped)
	return outcome, err
}

var errStopped = errors.New("the member is stopped")

// await returns a member's answer, once it obeys or has ended.
func (f *Fabric) await(name string) (answer byte, err error) {
	conn, err := f.dial(name)
	if errors.Is(err, unix.EAGAIN) { // It has been stopped for a backlog of commands.
		return 0, errStopped
	}
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	pid := peerPID(conn)
	process, _ := unix.PidfdOpen(pid, 0) // Without it, the socket's closing stands for the end.
	if process >= 0 {
		defer func() { _ = unix.Close(process) }()
	}
	answer, err = readAnswer(conn, pid, answerTimeout)
	if answer != answerDying {
		return answer, err
	}
	if _, err := readAnswer(conn, pid, deathTimeout); !errors.Is(err, errLeft) {
		return 0, err
	}
	// A process that starts in its place needs its ports, which it may let go of after the socket.
	for ended := []unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}; process >= 0; {
		if _, err := unix.Poll(ended, int(answerTimeout.Milliseconds())); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	return answerDying, nil
}

func readAnswer(conn net.Conn, pid int, timeout time.Duration) (byte, error) {
	var answer [1]byte
	for giveUp := time.Now().Add(timeout); time.Now().Before(giveUp); {
		if err := conn.SetReadDeadline(time.Now().Add(stopCheckInterval)); err != nil {
			return 0, err
		}
		switch _, err := conn.Read(answer[:]); {
		case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET):
			return 0, errLeft
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return answer[0], err
		case isStopped(pid):
			return 0, errStopped
		}
	}
	return 0, errStopped
}

// peerPID returns 0 for a process that this PID namespace can't see.
func peerPID(conn *net.UnixConn) (pid int) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(socket uintptr) {
		if peer, err := unix.GetsockoptUcred(int(socket), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}

// isStopped says that a signal or a debugger has stopped a process.
func isStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	afterName := status[bytes.LastIndexByte(status, ')')+1:]
	return bytes.HasPrefix(afterName, []byte(" T")) || bytes.HasPrefix(afterName, []byte(" t"))
}

// Play gives each step's command at its time, or as soon after as the one before has returned. It
// calls done after each, and stops at the first error.
func (f *Fabric) Play(ctx context.Context, steps []netem.Step, done func(netem.Step, Outcome) error) error {
	start := time.Now()
	for _, step := range steps {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Until(start.Add(step.At))):
		}
		outcome, err := f.Do(step.Command)
		if err == nil {
			err = done(netem.Step{At: step.At, Command: outcome.Command}, outcome)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Ask is monitor.Ask for the members, in whichever namespaces they are.
func (f *Fabric) Ask(earlier []monitor.Status) ([]monitor.Status, error) {
	names, err := f.sockets(statSuffix)
	return monitor.AskEach(names, earlier, func(name string) (net.Conn, int, error) {
		conn, err := f.dial(name)
		return conn, ownPID(name), err
	}), err
}
