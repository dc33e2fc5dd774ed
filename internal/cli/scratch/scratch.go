// Package scratch finds room on a real disk for commands that need no set-up.
package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/mr/pmem"
)

// Dir makes a temporary directory that can be persistent and has room for size bytes. It is in
// parent, or if that is empty in the first usual place that will do. The caller removes it.
func Dir(parent string, size int64) (string, error) {
	if parent != "" {
		if info, err := os.Stat(parent); errors.Is(err, os.ErrNotExist) || err == nil && !info.IsDir() {
			return "", fmt.Errorf("there is no directory %s: give --dir one that exists, on a disk", parent)
		}
		return dirIn(parent, size)
	}
	cache, _ := os.UserCacheDir()
	home, _ := os.UserHomeDir()
	var failures []string
	for _, parent := range []string{os.TempDir(), "/var/tmp", cache, home, "."} {
		if parent == "" {
			continue
		}
		dir, err := dirIn(parent, size)
		if err == nil {
			return dir, nil
		}
		failures = append(failures, err.Error())
	}
	return "", fmt.Errorf("found no room on a disk: name a directory with --dir (%s)", strings.Join(failures, "; "))
}

func dirIn(parent string, size int64) (string, error) {
	if err := pmem.CheckDurable(parent); err != nil {
		return "", err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(parent, &fs); err != nil {
		return "", fmt.Errorf("find the free space in %s: %w", parent, err)
	}
	if free := fs.Bavail * uint64(fs.Bsize); free < uint64(size) {
		return "", fmt.Errorf("%s has %s free, and %s is needed", parent, humanize.IBytes(free), humanize.IBytes(uint64(size)))
	}
	return os.MkdirTemp(parent, "softverbs-")
}

// File makes a file of this size, with its blocks allocated, in a Dir of its own. Calling remove
// closes and deletes it; a mapping of it lives on.
func File(parent string, size int64) (file *os.File, remove func(), err error) {
	dir, err := Dir(parent, size)
	if err != nil {
		return nil, nil, err
	}
	file, err = os.Create(filepath.Join(dir, "region"))
	remove = func() {
		_ = file.Close()
		_ = os.RemoveAll(dir)
	}
	if err == nil {
		err = unix.Fallocate(int(file.Fd()), 0, 0, size)
		if errors.Is(err, unix.EOPNOTSUPP) {
			err = file.Truncate(size)
		}
	}
	if err != nil {
		remove()
		return nil, nil, fmt.Errorf("make a file in %s: %w", filepath.Dir(dir), err)
	}
	return file, remove, nil
}
