// Package sysfs writes the files by which Linux describes RDMA devices, for the preloaded library to
// show in place of their parts of /sys and /dev. It knows nothing of the engine.
//
// A tree is named for its contents and, but for its counters, never changes. When a port changes,
// paths lead into another tree, so a reader never sees half of a change.
package sysfs

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"syscall"

	"github.com/softverbs/softverbs/internal/sys/netdev"
)

// Directory returns the user's own part of the temporary directory, which holds the trees.
func Directory() (string, error) {
	path := filepath.Join(os.TempDir(), fmt.Sprintf("softverbs-%d", os.Geteuid()))
	if err := privateDirectory(path); err != nil {
		return "", fmt.Errorf("%w; set TMPDIR to a directory that you can write", err)
	}
	return filepath.Abs(path)
}

func privateDirectory(path string) error {
	if err := os.Mkdir(path, 0o700); !os.IsExist(err) {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if status, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(status.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user's", path)
	}
	return nil
}

// tree holds the text of each file and the target of each link, by its path from the root.
type tree struct{ files, links map[string]string }

// Present returns a directory that stands for the root. Processes whose devices look alike share one.
func Present(devices []Device) (root string, err error) {
	parent, err := Directory()
	if err != nil {
		return "", err
	}
	t, hash := describe(devices), fnv.New64a()
	_, _ = fmt.Fprint(hash, netdev.Namespace(), t) // A hash takes all, and maps print in order.
	// The C library knows a path in a tree by this name.
	root = filepath.Join(parent, fmt.Sprintf("softverbs-root-%016x", hash.Sum64()))
	if _, err := os.Stat(root); err == nil {
		return root, nil
	}
	draft, err := os.MkdirTemp(parent, "draft")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := t.write(draft); err != nil {
		return "", err
	}
	// Another process may have been quicker.
	if err := os.Rename(draft, root); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return root, nil
}

func (t tree) write(root string) error {
	for _, class := range []string{deviceClass, verbsClass} {
		if err := os.MkdirAll(filepath.Join(root, "sys/class", class), 0o755); err != nil {
			return err
		}
	}
	for name, text := range t.files {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o444)); err != nil {
			return err
		}
	}
	for name, target := range t.links {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path)); err != nil {
			return err
		}
	}
	return nil
}

// ShowCounters brings a device's counters up to date in a tree. totals has them by softverbs' names.
func ShowCounters(root, deviceName string, totals map[string]uint64) error {
	for name, text := range counterFiles(totals) {
		if err := replace(filepath.Dir(root), filepath.Join(root, devicePath(deviceName), name), text+"\n"); err != nil {
			return err
		}
	}
	return nil
}

// replace never shows part of a file to a reader.
func replace(scratch, path, text string) error {
	if old, _ := os.ReadFile(path); string(old) == text {
		return nil
	}
	draft, err := os.CreateTemp(scratch, "draft")
	if err != nil {
		return err
	}
	_, err = draft.WriteString(text)
	if err := errors.Join(err, draft.Chmod(0o444), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), path)
}
