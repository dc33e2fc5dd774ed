// Package checkrun is `softverbs check`: it runs a program, gathers what the checkers in its
// processes find, and reports that with functions and lines. It knows nothing of how they find it.
package checkrun

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/check/report"
)

// FoundErrors is the exit status when a process has had an error. The sanitizers use it too.
const FoundErrors = 66

// Options says what to do with the findings.
type Options struct {
	// Out takes the report.
	Out          io.Writer
	Suppressions Suppressions
	// SARIF, if not empty, is a file to write them to as well.
	SARIF string
	// Version is this command's.
	Version string
}

// Run runs a program whose environment loads the libraries, and returns the status to exit with.
func Run(program *exec.Cmd, options Options) (status int, err error) {
	var sarif *os.File
	if options.SARIF != "" {
		// A path that can't be written should fail before a long run, not after.
		if sarif, err = os.Create(options.SARIF); err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, sarif.Close()) }()
	}
	records, remove, err := createRecords()
	if err != nil {
		return 0, err
	}
	defer remove()
	program.Env = append(program.Environ(), report.Variable+"="+records.Name())
	p := newPrinter(options.Out, records, options.Suppressions)
	if status, err = supervise(program, p); err != nil {
		return 0, err
	}
	p.catchUp(true)
	p.summarize()
	if found, _ := p.log.Counts(); found > 0 {
		status = FoundErrors
	}
	if sarif != nil {
		root, _ := os.Getwd() // Without it, the names stay absolute.
		err = writeSARIF(sarif, &p.log, root, options.Version)
	}
	return status, err
}

// createRecords makes a file that a process can append to whichever user it becomes, if it knows the name.
func createRecords() (records *os.File, remove func(), err error) {
	directory, err := os.MkdirTemp("", "softverbs-check")
	if err == nil {
		directory, err = filepath.Abs(directory)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("make a file for the findings: %w", err)
	}
	remove = func() {
		_ = records.Close()
		_ = os.RemoveAll(directory)
	}
	records, err = os.Create(filepath.Join(directory, rand.Text()))
	if err == nil {
		err = errors.Join(records.Chmod(0o622), os.Chmod(directory, 0o711))
	}
	if err != nil {
		remove()
		return nil, nil, fmt.Errorf("make a file for the findings: %w", err)
	}
	return records, remove, nil
}

// supervise prints findings until the program ends, and returns its status as a shell gives it.
func supervise(program *exec.Cmd, p *printer) (status int, err error) {
	signals := make(chan os.Signal, 8)
	for _, number := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(number) { // The program must inherit that, as under nohup.
			signal.Notify(signals, number)
		}
	}
	defer signal.Stop(signals)
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, ended := make(chan error), make(chan struct{})
	go runOnOneThread(program, started, ended)
	if err := <-started; err != nil {
		return 0, err
	}
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case number := <-signals:
			if !cameFromTerminal(number) {
				_ = program.Process.Signal(number) // It may have just ended.
			}
		case <-tick:
			p.catchUp(false)
		case <-ended:
			if ending := program.ProcessState.Sys().(syscall.WaitStatus); ending.Signaled() {
				p.say("the program was ended by a signal: %v", ending.Signal())
				return 128 + int(ending.Signal()), nil
			}
			return program.ProcessState.ExitCode(), nil
		}
	}
}

// runOnOneThread keeps alive the thread whose end would kill the program.
func runOnOneThread(program *exec.Cmd, started chan<- error, ended chan<- struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := program.Start()
	started <- err
	if err == nil {
		_ = program.Wait() // The caller reads the status.
		close(ended)
	}
}

// cameFromTerminal says that the program has probably had the signal already, as a member of the foreground group.
func cameFromTerminal(number os.Signal) bool {
	foreground, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return (number == syscall.SIGINT || number == syscall.SIGQUIT) && err == nil && foreground == unix.Getpgrp()
}
