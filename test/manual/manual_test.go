package manual

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var (
	markedBlock = regexp.MustCompile("(?s)<!-- tested -->\n```sh\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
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
	for path, text := range pages() {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), match[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}

func TestMarkedCommandsWorkAsWritten(t *testing.T) {
	if os.Getenv("SOFTVERBS_TEST_PROGRAMS") == "" {
		t.Skip("this needs the build and stock programs: run make test-manual")
	}
	root := must.Get(filepath.Abs("../.."))
	for path, text := range pages() {
		for i, match := range markedBlock.FindAllStringSubmatch(text, -1) {
			t.Run(fmt.Sprint(filepath.Base(path), "-", i+1), func(t *testing.T) { run(t, root, match[1]) })
		}
	}
}

// run types a block in a scratch directory, pausing after each server as a person would.
func run(t *testing.T, root, block string) {
	dir := local.DurableDir(t)
	for _, name := range []string{"bin", "examples"} {
		must.Do(os.Symlink(filepath.Join(root, name), filepath.Join(dir, name)))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	script := strings.NewReplacer("&\n", "&\nsleep 1\n", "/var/tmp", dir).Replace(block)
	shell := exec.CommandContext(ctx, "bash", "-eo", "pipefail", "-c", "exec >output 2>&1\n"+script)
	shell.Dir, shell.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	shell.Env = append(os.Environ(), "PATH="+root+"/bin:"+os.Getenv("PATH"), "GITHUB_ENV="+dir+"/github-env",
		fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t)))
	err := shell.Run()
	if shell.Process != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	}
	if output, _ := os.ReadFile(filepath.Join(dir, "output")); err != nil || len(output) == 0 {
		t.Fatalf("%s%v\n%s", block, err, output)
	}
}
