package launch

import (
	"debug/elf"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
)

// Shell stands for this machine's programs, when there is no other to look at.
const Shell = "/bin/sh"

// loaderOf returns the path of a program's dynamic loader, or "" for a static program or a script.
func loaderOf(path string) string {
	program, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = program.Close() }()
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(segment.Open()) // Running a damaged program will say what is wrong.
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

// CheckLibc fails for a program that uses musl, whose loader would stop at our libraries.
func CheckLibc(path string) error {
	if !strings.HasPrefix(filepath.Base(loaderOf(path)), "ld-musl") {
		return nil
	}
	return fmt.Errorf("%s uses musl, as Alpine does, and the libraries need glibc, since Go's runtime can't be loaded into a running musl program: "+
		"use a system with glibc 2.28 or later. The other commands and the Go packages work on musl", path)
}

// TryLibraries has this machine's dynamic loader resolve each library in a directory.
func TryLibraries(directory string) error {
	loader := loaderOf(Shell)
	if loader == "" {
		return fmt.Errorf("%s has no dynamic loader to try them with", Shell)
	}
	for _, name := range []string{preloadName, engineName, allocatorName} {
		if output, err := exec.Command(loader, "--list", filepath.Join(directory, name)).CombinedOutput(); err != nil {
			firstLine, _, _ := strings.Cut(string(output), "\n")
			return fmt.Errorf("%s doesn't load (%w): %s", name, err, firstLine)
		}
	}
	return nil
}
