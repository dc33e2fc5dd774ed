// Package launch starts programs with the preloaded library: it finds the library, makes the
// environment that loads it, and starts the reaper that outlives a killed program. It knows nothing
// of the library's calls.
package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/verbs"
)

const (
	preloadName = "libsoftverbs.so"
	engineName  = "libsoftverbs-engine.so"
	// allocatorName is preloaded too under `softverbs check`.
	allocatorName = "libsoftverbs-check.so"
	// librariesVariable names the directory that holds them, when they aren't beside the command.
	librariesVariable = "SOFTVERBS_LIBRARIES"
)

// FindLibraries returns the directory of the libraries, and builds them if it must.
func FindLibraries() (string, error) {
	return findLibraries(func(command string) (string, error) { return buildLibraries(command, os.Stderr) })
}

// BuiltLibraries is FindLibraries, but returns "" in place of building them.
func BuiltLibraries() (string, error) {
	return findLibraries(func(command string) (string, error) {
		if directory, err := cacheFor(command); err == nil && holdsLibraries(directory) {
			return directory, nil
		}
		return "", nil
	})
}

// findLibraries calls fromCache if the libraries are not installed.
func findLibraries(fromCache func(command string) (string, error)) (string, error) {
	if chosen := os.Getenv(librariesVariable); chosen != "" {
		if !holdsLibraries(chosen) {
			return "", fmt.Errorf("%s is %s, which lacks %s or %s", librariesVariable, chosen, preloadName, engineName)
		}
		return filepath.Abs(chosen)
	}
	command, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("can't find the libraries beside this command: %w; set %s", err, librariesVariable)
	}
	lib := filepath.Join(filepath.Dir(command), "..", "lib")
	for _, directory := range []string{filepath.Join(lib, "softverbs"), lib} {
		if holdsLibraries(directory) {
			return directory, nil
		}
	}
	directory, err := fromCache(command)
	if err != nil {
		return "", fmt.Errorf("%s and %s are not in %s, %s is not set, and %w", preloadName, engineName, lib, librariesVariable, err)
	}
	return directory, nil
}

func holdsLibraries(directory string) bool {
	_, preloadErr := os.Stat(filepath.Join(directory, preloadName))
	_, engineErr := os.Stat(filepath.Join(directory, engineName))
	return preloadErr == nil && engineErr == nil
}

// Environment returns NAME=value for each variable that gives a program this device.
func Environment(device settings.Device, libraries string) ([]string, error) {
	if _, err := device.Config(); err != nil {
		return nil, err
	}
	// The program may change its directory before it opens the device.
	paths := []*string{&device.Capture, &device.Fabric, &device.Trace}
	if !slices.Contains(verbs.Names(), device.Profile) {
		paths = append(paths, &device.Profile)
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return nil, err
		}
		*path = absolute
	}
	variables := device.Environ()
	directory := libraries
	switch {
	case strings.ContainsAny(libraries, ":;$"):
		return nil, fmt.Errorf("the dynamic loader can't take a path with ':', ';' or '$': move the libraries out of %s", libraries)
	case strings.Contains(libraries, " "):
		// LD_PRELOAD splits at spaces, and the search path doesn't.
		directory = ""
		searched := slices.DeleteFunc(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), func(entry string) bool { return entry == libraries })
		variables = append(variables, "LD_LIBRARY_PATH="+strings.Join(append([]string{libraries}, searched...), ":"))
	}
	// A sanitizer's library must stay first.
	others := strings.FieldsFunc(os.Getenv("LD_PRELOAD"), func(r rune) bool { return r == ' ' || r == ':' })
	others = slices.DeleteFunc(others, func(entry string) bool {
		return filepath.Base(entry) == preloadName || filepath.Base(entry) == allocatorName
	})
	preloads := append(others, filepath.Join(directory, preloadName))
	if os.Getenv(report.Variable) != "" {
		// It comes first, in order to see the calls to an allocator that the user has preloaded.
		preloads = slices.Insert(preloads, countSanitizers(preloads), filepath.Join(directory, allocatorName))
	}
	return append(variables, "LD_PRELOAD="+strings.Join(preloads, ":")), nil
}

// countSanitizers returns how many of the first preloads are sanitizers' libraries.
func countSanitizers(preloads []string) int {
	return slices.IndexFunc(preloads, func(entry string) bool { return !sanitizerName.MatchString(filepath.Base(entry)) })
}

var sanitizerName = regexp.MustCompile(`^lib(clang_rt\.)?[a-z]*san\b`)

// Export returns a variable as a line for a POSIX shell.
func Export(variable string) string {
	name, value, _ := strings.Cut(variable, "=")
	return fmt.Sprintf("export %s='%s'", name, strings.ReplaceAll(value, "'", `'\''`))
}
