// Package backing notices when someone truncates, deletes or replaces a file that softverbs is
// serving, which no read, write or sync of the file reports. It knows nothing of what the file holds.
//
// The file's size alone can't show a truncation, since a later write makes the file long again, with
// zeros where the data was. So a Guard also maps the file's last page privately and writes a random
// canary into its copy. Truncation discards even such private copies (truncate_pagecache, in Linux's
// mm/truncate.c), while writes and punched holes leave them alone. Checking the canary takes no
// system call.
package backing

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// The errors that a Guard's checks wrap.
var (
	ErrTruncated = errors.New("was truncated while in use, so its data is lost")
	ErrDeleted   = errors.New("was deleted or replaced while in use, so what is written to it would be lost")
)

// Guard watches one open file. Its checks may be called concurrently, but not during or after Close.
// A nil Guard watches nothing.
type Guard struct {
	file *os.File
	// path is the file's name without symbolic links, or empty if it had none to begin with.
	path string
	size int64
	// lastPage is the private copy of the page at lastPageOffset. It is nil if the file can't be mapped.
	lastPage       []byte
	lastPageOffset int64
	canary         [16]byte
	// truncated stays set, since nothing tells which of the file's bytes are still the right ones.
	truncated atomic.Bool
}

// Watch starts to guard the first size bytes of a file that is open for reading. It returns nil for
// a block device, which can't be truncated.
func Watch(file *os.File, size int64) (*Guard, error) {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	g := &Guard{file: file, size: size}
	if absolute, err := filepath.Abs(file.Name()); err == nil {
		g.path, _ = filepath.EvalSymlinks(absolute)
	}
	g.plantCanary()
	if err := g.CheckData(size); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// plantCanary leaves lastPage nil if it fails. Every check then looks at the file's size instead.
func (g *Guard) plantCanary() {
	pageSize := os.Getpagesize()
	offset := (g.size - 1) &^ int64(pageSize-1)
	page, err := unix.Mmap(int(g.file.Fd()), offset, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	if err != nil {
		return
	}
	_ = unix.Madvise(page, unix.MADV_RANDOM) // This only spares the read-ahead.
	_, _ = rand.Read(g.canary[:])            // It never fails.
	if dma.Copy(page, g.canary[:]) != nil {
		_ = unix.Munmap(page)
		return
	}
	g.lastPage = page
	g.lastPageOffset = offset
}

func (g *Guard) canaryIsGone() bool {
	var found [len(g.canary)]byte
	return g.lastPage != nil && (dma.Copy(found[:], g.lastPage) != nil || found != g.canary)
}

// CheckData fails if the file may have lost any bytes before the offset end. Call it after a read,
// and both before and after a write, so that the write doesn't make a truncated file long again.
func (g *Guard) CheckData(end int64) error {
	if g == nil {
		return nil
	}
	truncated := g.truncated.Load() || g.canaryIsGone()
	// A cut within the last page spares the canary.
	if !truncated && end > g.lastPageOffset {
		status, err := g.status()
		if err != nil {
			return err
		}
		truncated = status.Size < g.size
	}
	if truncated {
		g.truncated.Store(true)
		return fmt.Errorf("%s %w", g.file.Name(), ErrTruncated)
	}
	return nil
}

// CheckStored fails unless the file is whole and could be found again after a restart. Call it after
// a sync. The file may have been renamed, as long as no other has taken its name.
func (g *Guard) CheckStored() error {
	if g == nil {
		return nil
	}
	if err := g.CheckData(g.size); err != nil || g.path == "" {
		return err
	}
	open, err := g.status()
	if err != nil {
		return err
	}
	named, err := statusAt(unix.AT_FDCWD, g.path, 0)
	replaced := err == nil && named.id != open.id
	if !open.isLinked || replaced {
		return fmt.Errorf("%s %w", g.file.Name(), ErrDeleted)
	}
	return nil
}

func (g *Guard) status() (Status, error) {
	status, err := StatusOf(int(g.file.Fd()))
	if err != nil {
		return status, fmt.Errorf("check %s: %w", g.file.Name(), err)
	}
	return status, nil
}

// Close ends the watch, and leaves the file open.
func (g *Guard) Close() {
	if g != nil && g.lastPage != nil {
		_ = unix.Munmap(g.lastPage) // It fails only for memory that Mmap didn't return.
		g.lastPage = nil
	}
}
