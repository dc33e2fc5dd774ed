package preload

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
)

const (
	repository  = "../.."
	caseTimeout = 90 * time.Second
	// skipStatus is how a case says that this machine can't run it.
	skipStatus = 77
)

// installed is a directory with bin/softverbs and the libraries.
var installed string

func TestMain(m *testing.M) {
	if len(os.Args) > 3 && os.Args[1] == denyCommand {
		denyAndExec(os.Args[2], os.Args[3:])
	}
	var err error
	if installed, err = os.MkdirTemp("", "softverbs-preload"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(installed)
	_ = os.Chmod(installed, 0o755) // for the cases that give up root
	m.Run()
}

var findCompiler = sync.OnceValue(func() error {
	trial := exec.Command("cc", "-xc", "-", "-o", os.DevNull, "-libverbs", "-lrdmacm")
	trial.Stdin = strings.NewReader("#include <rdma/rdma_cma.h>\nint main(void) { return 0; }\n")
	return trial.Run()
})

var install = sync.OnceValue(func() error {
	// Go caches a test's result until a file that the test has looked at changes.
	for _, source := range []string{"internal", "cmd", "include", "test/preload/testdata"} {
		_ = filepath.WalkDir(filepath.Join(repository, source), func(path string, _ fs.DirEntry, _ error) error {
			_, err := os.Stat(path)
			return err
		})
	}
	const script = `sh internal/preload/build-libraries "$1/lib" && CGO_ENABLED=0 go build -buildvcs=false -o "$1/bin/" ./cmd/softverbs`
	build := exec.Command("sh", "-c", script, "sh", installed)
	build.Dir = repository
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the libraries: %w\n%s", err, output)
	}
	return nil
})

// cCase is one run of a case of a C file.
type cCase struct {
	// name is the case's name in the file, and then any arguments.
	name string
	// command is "run" by default, and flags are its flags.
	command, flags string
	// outside goes before softverbs on the command line, and tool between it and the program.
	outside, tool string
	status        int
	// says holds what the output must contain. If it is empty, there must be no output.
	says []string
}

// program is a C file that has been built.
type program struct {
	t    *testing.T
	path string
}

// compile builds a file of testdata.
func compile(t *testing.T, file string, flags ...string) program {
	t.Helper()
	if err := findCompiler(); err != nil {
		t.Skip("needs a C compiler, and the development files of libibverbs and librdmacm:", err)
	}
	if err := install(); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), strings.TrimSuffix(filepath.Base(file), ".c"))
	arguments := []string{"-g", "-Wall", "-Werror", "-I" + repository + "/include", "-o", path, filepath.Join("testdata", file)}
	arguments = slices.Concat(arguments, flags, []string{"-libverbs", "-lrdmacm", "-pthread", "-ldl"})
	if output, err := exec.Command("cc", arguments...).CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", file, err, output)
	}
	return program{t, path}
}

// run makes a subtest of each case. Each has a directory and a UDP port of its own.
func (p program) run(cases ...cCase) {
	for _, c := range cases {
		p.t.Run(strings.TrimSpace(c.name+" "+c.flags), func(t *testing.T) { c.check(t, p.path) })
	}
}

func (c cCase) check(t *testing.T, path string) {
	line := fmt.Sprintf("exec %s softverbs %s %s -- %s '%s' %s", c.outside, cmp.Or(c.command, "run"), c.flags, c.tool, path, c.name)
	status, output := shell(t, line)
	switch {
	case status == skipStatus:
		t.Skip(output)
	case status != c.status:
		t.Fatalf("%s: status %d, not %d\n%s", line, status, c.status, output)
	case len(c.says) == 0 && output != "":
		t.Errorf("%s: unexpected output\n%s", line, output)
	}
	for _, text := range c.says {
		if !strings.Contains(output, text) {
			t.Errorf("%s: the output lacks %q\n%s", line, text, output)
		}
	}
}

// shell runs a command line, and ends whatever it leaves behind. A signal gives a shell's status.
func shell(t *testing.T, line string) (status int, output string) {
	t.Helper()
	directory := t.TempDir()
	log, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	ctx, cancel := context.WithTimeout(t.Context(), caseTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", line)
	cmd.Dir = directory
	cmd.Env = append(os.Environ(), "PATH="+installed+"/bin:"+os.Getenv("PATH"), "TMPDIR="+directory,
		fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t)))
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait() // the status is read below
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	text, err := os.ReadFile(log.Name())
	if err != nil {
		t.Fatal(err)
	}
	if ending := cmd.ProcessState.Sys().(syscall.WaitStatus); ending.Signaled() {
		return 128 + int(ending.Signal()), string(text)
	}
	return cmd.ProcessState.ExitCode(), string(text)
}

// needs skips a test unless a command line succeeds here.
func needs(t *testing.T, line string) {
	t.Helper()
	if output, err := exec.Command("sh", "-c", line).CombinedOutput(); err != nil {
		t.Skipf("needs %q to work: %v %s", line, err, output)
	}
}
