// Package child runs one of this program's servers as a process that can't outlive its parent. It
// knows nothing of what the server does.
package child

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// Announcement is the first line that a server prints with --json.
type Announcement struct {
	Address string `json:"address"`
}

// Server is a running child.
type Server struct {
	Address string
	PID     int

	process *os.Process
	ended   chan struct{}
}

const stopTime = 5 * time.Second

// Start runs this executable with args, and environment added to its own, and waits until it listens.
// The child shares standard error, since a responder knows best why a request failed.
func Start(ctx context.Context, environment []string, args ...string) (*Server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program: %w", err)
	}
	output, childOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), environment...)
	cmd.Stdout = childOutput
	cmd.Stderr = os.Stderr
	// In a group of its own, Ctrl-C reaches the parent alone, which then ends the child in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	s := &Server{ended: make(chan struct{})}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread, not the process.
		defer close(s.ended)
		started <- cmd.Start()
		_ = cmd.Wait() // The child reports its own failures.
	}()
	err = <-started
	_ = childOutput.Close()
	if err != nil {
		return nil, fmt.Errorf("start the server process: %w", err)
	}
	s.process = cmd.Process
	s.PID = cmd.Process.Pid
	defer context.AfterFunc(ctx, s.Stop)()

	var announcement Announcement
	if line, _ := bufio.NewReader(output).ReadBytes('\n'); json.Unmarshal(line, &announcement) != nil {
		s.Stop()
		return nil, fmt.Errorf("the server process did not start (%v)", cmd.ProcessState)
	}
	s.Address = announcement.Address
	return s, nil
}

// Kill sends SIGKILL, and waits for the end.
func (s *Server) Kill() {
	_ = s.process.Kill() // The child may have ended already.
	<-s.ended
}

// Stop asks the server to end, and kills it if it doesn't.
func (s *Server) Stop() {
	_ = s.process.Signal(syscall.SIGTERM)
	select {
	case <-s.ended:
	case <-time.After(stopTime):
		s.Kill()
	}
}
