package checkrun

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/softverbs/softverbs/internal/check/report"
	"github.com/softverbs/softverbs/internal/fault"
)

// Sweep runs a program once as it is, and then once for each way in which each of its calls can fail.
type Sweep struct {
	Options
	// Program returns a new run of the program, with these faults added to the user's own.
	Program func(faults string) (*exec.Cmd, error)
	// Repeat returns the command line that repeats such a run.
	Repeat func(faults string) string
	// Timeout is when a run counts as hung. If 0, the first run may take any time, and sets it.
	Timeout time.Duration
}

const (
	// minTimeout leaves time for the timeouts of a peer that the failure has left alone.
	minTimeout = 15 * time.Second
	// slowdown is how much longer than the first run another may take.
	slowdown = 5
)

// trial is one failure to try.
type trial struct {
	site   report.Site
	faults string
}

// result is how one run went.
type result struct {
	status int
	hung   bool
	took   time.Duration
	// output is the end of the program's, and findings is the checker's report.
	output, findings string
	errors           int
	sites            []report.Site
}

// Run returns the status to exit with.
func (s Sweep) Run(ctx context.Context) (status int, err error) {
	// Any failure makes a checked process list its calls, and this one never comes.
	first, err := s.try(ctx, fmt.Sprint("fail=ibv_reg_mr:", uint64(math.MaxUint64)))
	switch {
	case err != nil:
		return 0, err
	case first.problem() != "":
		s.say("the program %s even without a failure, so nothing was swept\n%s", first.problem(), first.details())
		return FoundErrors, nil
	case first.status != 0:
		s.say("the program exits with status %d even without a failure, so nothing was swept\n%s", first.status, first.details())
		return first.status, nil
	}
	trials := plan(first.sites)
	if len(trials) == 0 {
		return 0, errors.New("nothing was swept, because no process called libibverbs or librdmacm")
	}
	if s.Timeout == 0 {
		s.Timeout = max(minTimeout, slowdown*first.took)
	}
	s.say("trying %s, each for at most %v", english.Plural(len(trials), "failure", ""), s.Timeout.Round(time.Second/10))
	symbols, bad := newSymbolizer(), 0
	for _, t := range trials {
		r, err := s.try(ctx, t.faults)
		if err != nil {
			return 0, err
		}
		if r.problem() != "" {
			bad++
			where := report.Finding{Stacks: []report.Stack{{Label: "The call was made", Frames: t.site.Frames}}}
			symbols.resolve(&where)
			s.say("the program %s when %s fails\n%v%s  To repeat it:\n    %s\n", r.problem(), t.site.Call, frames(where.Stacks[0]), r.details(), s.Repeat(t.faults))
		}
	}
	s.say("%d of %s crashed, hung or misused an object", bad, english.Plural(len(trials), "run", ""))
	if bad > 0 {
		return FoundErrors, nil
	}
	return 0, nil
}

func frames(stack report.Stack) string {
	text := "  " + stack.Label + " here:\n"
	for i, frame := range stack.Frames {
		text += fmt.Sprintf("    #%d %s\n", i, report.Printable(frame.String()))
	}
	return text
}

func (s Sweep) say(format string, args ...any) { (&printer{out: s.Out}).say(format, args...) }

// plan returns each way in which each site can fail on a working card.
func plan(sites []report.Site) (trials []trial) {
	seen := map[string]bool{}
	for _, site := range sites {
		call := fault.CallNamed(site.Call)
		if call == nil || !call.Routine {
			continue
		}
		failures := []fault.Failure{{What: call.Name, N: site.N, Errno: call.Errno}}
		for _, event := range call.Events {
			failures = append(failures, fault.Failure{What: call.Name, N: site.N, Event: event})
		}
		if site.Request != 0 {
			failures = append(failures, fault.LostRequest(site.Request))
		}
		for _, failure := range failures {
			faults := failure.String() + selector(site, sites)
			if !seen[faults] {
				seen[faults] = true
				trials = append(trials, trial{site, faults})
			}
		}
	}
	return trials
}

// usableWord matches the words that fit a list of faults.
var usableWord = regexp.MustCompile(`^[^\s,=]+$`).MatchString

// selector keeps a failure to a site's own process, by the word of its command line that the fewest
// others have. A path may be a new one in each run, so it is not used.
func selector(site report.Site, all []report.Site) string {
	chosen, fewest := "", len(all)
	for _, word := range site.Words {
		sharing := 0
		for _, other := range all {
			if slices.Contains(other.Words, word) {
				sharing++
			}
		}
		if sharing < fewest && usableWord(word) && !strings.Contains(word, "/") {
			chosen = ",fail-in=" + word
			fewest = sharing
		}
	}
	return chosen
}

// try runs the program, and ends whatever that leaves running.
func (s Sweep) try(ctx context.Context, faults string) (r result, err error) {
	program, err := s.Program(faults)
	if err != nil {
		return r, err
	}
	records, remove, err := createRecords()
	if err != nil {
		return r, err
	}
	defer remove()
	output, err := os.Create(records.Name() + ".output")
	if err != nil {
		return r, err
	}
	defer output.Close()
	program.Env = append(program.Environ(), report.Variable+"="+records.Name())
	program.Stdin = nil
	program.Stdout = output
	program.Stderr = output
	if err := s.await(ctx, program, &r); err != nil {
		return r, err
	}
	r.output = lastLines(output)
	text, err := io.ReadAll(records)
	s.readRecords(text, &r)
	return r, err
}

func (s Sweep) await(ctx context.Context, program *exec.Cmd, r *result) error {
	program.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started, ended, began := make(chan error), make(chan struct{}), time.Now()
	go runOnOneThread(program, started, ended)
	if err := <-started; err != nil {
		return err
	}
	var timeout <-chan time.Time
	if s.Timeout > 0 {
		timeout = time.After(s.Timeout)
	}
	select {
	case <-ended:
	case <-ctx.Done():
	case <-timeout:
		r.hung = true
	}
	r.took = time.Since(began)
	_ = syscall.Kill(-program.Process.Pid, syscall.SIGKILL) // The group may be empty.
	<-ended
	r.status = program.ProcessState.ExitCode()
	if ending := program.ProcessState.Sys().(syscall.WaitStatus); ending.Signaled() {
		r.status = 128 + int(ending.Signal())
	}
	// The next run needs the ports of those that were killed.
	for giveUp := time.Now().Add(time.Second); syscall.Kill(-program.Process.Pid, 0) == nil && time.Now().Before(giveUp); {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

func (s Sweep) readRecords(text []byte, r *result) {
	var findings strings.Builder
	p := newPrinter(&findings, bytes.NewReader(text), s.Suppressions)
	p.catchUp(true)
	r.findings = findings.String()
	r.errors, _ = p.log.Counts()
	for line := range bytes.Lines(text) {
		var record report.Record
		if json.Unmarshal(line, &record) == nil && record.Site != nil { // The printer has reported damage.
			r.sites = append(r.sites, *record.Site)
		}
	}
}

func lastLines(file *os.File) string {
	const mostBytes = 1 << 16
	size, _ := file.Seek(0, io.SeekEnd) // A report can do without the output.
	text, _ := io.ReadAll(io.NewSectionReader(file, max(size-mostBytes, 0), mostBytes))
	return string(text)
}

// problem completes the sentence "the program …", and is empty for a run that failed properly or not at all.
func (r result) problem() string {
	crashes := []syscall.Signal{syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGABRT, syscall.SIGILL, syscall.SIGFPE, syscall.SIGTRAP}
	switch signal := syscall.Signal(r.status - 128); {
	case r.hung:
		return "hangs"
	case slices.Contains(crashes, signal):
		return fmt.Sprintf("crashes (%v)", signal)
	case strings.Contains(r.output, "ERROR: AddressSanitizer"):
		return "crashes (AddressSanitizer)"
	case r.errors > 0:
		return "misuses an object"
	}
	return ""
}

// details returns the end of the program's output, and the checker's report if it has errors.
func (r result) details() string {
	const mostLines = 5
	var text strings.Builder
	quote := func(heading string, lines []string) {
		if len(lines) > 0 {
			text.WriteString("  " + heading + "\n")
		}
		for _, line := range lines {
			text.WriteString("    " + report.Printable(line) + "\n")
		}
	}
	split := func(text string) []string { return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }) }
	lines := split(r.output)
	quote("Its output ends:", lines[max(len(lines)-mostLines, 0):])
	if r.errors > 0 {
		quote("The checker says:", split(r.findings))
	}
	return text.String()
}
