package launch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
)

// buildScript lies under the root of the source.
const buildScript = "internal/preload/build-libraries"

// buildLibraries serves a command that came from `go install`, which installs no libraries. It
// builds them from the command's own source, once for each build of the command.
func buildLibraries(command string, progress io.Writer) (string, error) {
	directory, err := cacheFor(command)
	if err != nil || holdsLibraries(directory) {
		return directory, err
	}
	compiler := strings.Fields(os.Getenv("CC"))
	if len(compiler) == 0 {
		compiler = []string{"cc"}
	}
	tools := map[string]string{"go": "Go", compiler[0]: "a C compiler, such as gcc"}
	for tool, name := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			return "", fmt.Errorf("building them needs %s, and %s is not on the PATH", name, tool)
		}
	}
	source, err := findSource()
	if err != nil {
		return "", err
	}
	_, _ = fmt.Fprintf(progress, "softverbs: building the libraries in %s, this once\n", directory)
	if err := os.MkdirAll(filepath.Dir(directory), 0o700); err != nil {
		return "", err
	}
	building, err := os.MkdirTemp(filepath.Dir(directory), "building")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(building)
	// A file in Go's module cache is not executable.
	build := exec.Command("sh", buildScript, building)
	build.Dir = source
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building them in %s failed: %w\n%s", source, err, output)
	}
	// Another process may have got there first.
	if err := os.Rename(building, directory); err != nil && !holdsLibraries(directory) {
		return "", err
	}
	return directory, nil
}

func cacheFor(command string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is nowhere to build them: %w", err)
	}
	program, err := os.ReadFile(command)
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "softverbs")
	return filepath.Join(cache, fmt.Sprintf("%.8x", sha256.Sum256(program))), nil
}

// findSource looks where the command was compiled, and then in Go's module cache.
func findSource() (string, error) {
	holdsSource := func(root string) bool {
		_, err := os.Stat(filepath.Join(root, buildScript))
		return err == nil && filepath.IsAbs(root)
	}
	if _, file, _, ok := runtime.Caller(0); ok && holdsSource(filepath.Join(file, "../../../..")) {
		return filepath.Join(file, "../../../.."), nil
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root, _ := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", info.Main.Path+"@"+info.Main.Version).Output()
		if root := strings.TrimSpace(string(root)); holdsSource(root) {
			return root, nil
		}
	}
	return "", errors.New("the source that this command was built from is gone, so install it again")
}
