// Package demo shows the main job from end to end: a file is appended to another process's log, that
// process is killed, and the log on disk is compared with the file.
package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/softverbs/softverbs/internal/cli/child"
	"github.com/softverbs/softverbs/internal/cli/durablelog"
	"github.com/softverbs/softverbs/internal/cli/progress"
	"github.com/softverbs/softverbs/internal/cli/scratch"
	"github.com/softverbs/softverbs/rdma"
)

// Demo is one run.
type Demo struct {
	// File is what is stored, and Dir where; an empty Dir means any disk with room.
	File, Dir string
	Device    *rdma.Device
	// Serve starts a server process for a new log.
	Serve func(path string, size int64) (*child.Server, error)
	// Done is told of each step. Bars go to Progress, if that is a terminal.
	Done     func(Step)
	Progress io.Writer
}

// Step is something that the demo has done.
type Step struct {
	Name    string  `json:"step"`
	Detail  string  `json:"detail"`
	Seconds float64 `json:"seconds"`
	Size    int64   `json:"size,omitempty"`
	Gbit    float64 `json:"gbit_per_s,omitempty"`
}

func (s Step) String() string {
	took := time.Duration(s.Seconds * float64(time.Second))
	if s.Size == 0 {
		return fmt.Sprintf("%-7s %s (%v)", s.Name, s.Detail, took.Round(100*time.Microsecond))
	}
	return fmt.Sprintf("%-7s %s (%v, %s)", s.Name, s.Detail, took.Round(100*time.Microsecond), progress.Rate(s.Size, took))
}

// Run does the steps, and removes what it made however they end.
func (d Demo) Run(ctx context.Context) (err error) {
	info, err := os.Stat(d.File)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, and the demo reads it twice: name one, such as a tar archive", d.File)
	}
	file, err := os.Open(d.File)
	if err != nil {
		return err
	}
	defer file.Close()
	// Files in /proc hold more than their size says.
	logSize := durablelog.SizeFor(1, info.Size()+1<<20)
	dir, err := scratch.Dir(d.Dir, logSize)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	path := filepath.Join(dir, "demo.log")
	start := time.Now()
	done := func(name string, size int64, format string, args ...any) {
		seconds := time.Since(start).Seconds()
		d.Done(Step{name, fmt.Sprintf(format, args...), seconds, size, float64(size) * 8 / 1e9 / seconds})
		start = time.Now()
	}
	server, err := d.Serve(path, logSize)
	if err != nil {
		return err
	}
	defer server.Kill()
	done("serve", 0, "process %d exports %s at %s", server.PID, path, server.Address)

	w, err := durablelog.DialWriter(ctx, d.Device, server.Address)
	if err != nil {
		return err
	}
	defer w.Close()
	done("connect", 0, "a reliable connection over RoCEv2, with an MTU of %d", d.Device.MTU())

	bar := progress.New(d.Progress, "append ", info.Size())
	record, err := w.Append(ctx, io.TeeReader(file, bar))
	bar.Clear()
	if err != nil {
		return err
	}
	size := int64(record.Size)
	done("append", size, "%s of %s by WRITE, FLUSH, ATOMIC WRITE, FLUSH", humanize.IBytes(record.Size), d.File)

	server.Kill()
	done("kill", 0, "process %d gets SIGKILL", server.PID)

	if err := d.verify(ctx, path, file, size); err != nil {
		return err
	}
	done("verify", size, "the log on disk passes its checksums, and its record equals the file")
	return nil
}

func (d Demo) verify(ctx context.Context, path string, file *os.File, size int64) error {
	log, err := durablelog.OpenReader(path)
	if err != nil {
		return err
	}
	defer log.Close()
	log.Uncache()
	record, err := log.Find(1)
	if err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	bar := progress.New(d.Progress, "verify ", size)
	defer bar.Clear()
	if err := log.Stream(io.MultiWriter(&comparer{ctx: ctx, file: file}, bar), record); err != nil {
		return err
	}
	if n, _ := file.Read(make([]byte, 1)); n > 0 {
		return differs(file)
	}
	return nil
}

func differs(file *os.File) error {
	return fmt.Errorf("the stored record differs from %s: has the file changed meanwhile?", file.Name())
}

// comparer is a writer that fails unless it is given what comes next in the file.
type comparer struct {
	ctx    context.Context
	file   *os.File
	buffer []byte
}

func (c *comparer) Write(stored []byte) (int, error) {
	if len(c.buffer) < len(stored) {
		c.buffer = make([]byte, len(stored))
	}
	n, err := io.ReadFull(c.file, c.buffer[:len(stored)])
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return 0, err
	case !bytes.Equal(c.buffer[:n], stored):
		return 0, differs(c.file)
	}
	return n, c.ctx.Err()
}
