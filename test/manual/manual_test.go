package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var (
	markedBlock = regexp.MustCompile("(?s)<!-- tested -->\n```sh\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^)#:]*)(#[^)]*)?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func pages() map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	all := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		all[path] = string(must.Get(os.ReadFile(path)))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	all := pages()
	for path, text := range all {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target, anchor := path, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(all[target]), anchor) {
				t.Errorf("%s: %s has no heading for %s", path, target, anchor)
			}
		}
	}
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func needPrograms(t *testing.T) {
	if os.Getenv("SOFTVERBS_TEST_PROGRAMS") == "" {
		t.Skip("this needs the build and stock programs: run make test-manual")
	}
}

func TestMarkedCommandsWorkAsWritten(t *testing.T) {
	needPrograms(t)
	for path, text := range pages() {
		for i, match := range markedBlock.FindAllStringSubmatch(text, -1) {
			t.Run(fmt.Sprint(filepath.Base(path), "-", i+1), func(t *testing.T) { run(t, "set -eo pipefail\n"+match[1]) })
		}
	}
}

// run types commands in a scratch directory, pausing after each server as a person would, and returns
// what they print.
func run(t *testing.T, commands string) string {
	root := must.Get(filepath.Abs("../.."))
	dir := local.DurableDir(t)
	for _, name := range []string{"bin", "examples"} {
		must.Do(os.Symlink(filepath.Join(root, name), filepath.Join(dir, name)))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	script := strings.NewReplacer("&\n", "&\nsleep 1\n", "/var/tmp", dir).Replace(commands)
	shell := exec.CommandContext(ctx, "bash", "-c", "exec >output 2>&1\n"+script)
	shell.Dir, shell.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = append(os.Environ(), "PATH="+root+"/bin:"+os.Getenv("PATH"), "GITHUB_ENV="+dir+"/github-env",
		fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t)))
	err := shell.Run()
	if shell.Process != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	}
	output, _ := os.ReadFile(filepath.Join(dir, "output"))
	if err != nil || len(output) == 0 {
		t.Fatalf("%s%v\n%s", commands, err, output)
	}
	return string(output)
}
