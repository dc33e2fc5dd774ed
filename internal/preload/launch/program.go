package launch

import (
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Find returns the path of a program, as a shell would.
func Find(program string) (string, error) {
	path, err := exec.LookPath(program)
	if lookup, ok := errors.AsType[*exec.Error](err); ok && !errors.Is(err, exec.ErrDot) {
		return "", fmt.Errorf("can't run %s: %w", program, lookup.Err)
	}
	return path, nil
}

// Unreachable says why a preload can't reach the program at path, or returns nil.
func Unreachable(path string) error {
	var status unix.Stat_t
	_ = unix.Stat(path, &status) // running it will say why not
	capabilities, _ := unix.Getxattr(path, "security.capability", nil)
	switch {
	case status.Mode&unix.S_ISUID != 0 && int(status.Uid) != os.Getuid(),
		status.Mode&unix.S_ISGID != 0 && int(status.Gid) != os.Getgid(), capabilities > 0 && os.Getuid() != 0:
		return fmt.Errorf("%s is setuid, setgid or has file capabilities, so the loader ignores the preload and it gets no device: run a plain copy of it", path)
	case isStatic(path) && !hasOwnDevice(path):
		return fmt.Errorf("%s is statically linked, so a preload can't reach it and only the programs that it starts get a device: link it dynamically", path)
	}
	return nil
}

// hasOwnDevice says that a program is built on our Go packages, and so needs no preload.
func hasOwnDevice(path string) bool {
	const module = "github.com/softverbs/softverbs"
	info, err := buildinfo.ReadFile(path)
	return err == nil && (info.Main.Path == module || slices.ContainsFunc(info.Deps, func(m *debug.Module) bool { return m.Path == module }))
}

func isStatic(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false // a script
	}
	defer func() { _ = program.Close() }()
	soname, _ := program.DynString(elf.DT_SONAME) // the loader itself has one
	return len(soname) == 0 && !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// Exec replaces this process with the program, so that signals, the terminal and the exit status
// are the program's own. It returns only on failure.
func Exec(path string, arguments, variables []string) error {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	err := syscall.Exec(path, arguments, os.Environ())
	if errors.Is(err, syscall.ENOEXEC) {
		if text, _ := os.ReadFile(path); !bytes.ContainsRune(text, 0) { // a script without #!
			err = syscall.Exec("/bin/sh", append([]string{"sh", path}, arguments[1:]...), os.Environ())
		}
	}
	return fmt.Errorf("can't run %s: %w", path, err)
}
