package fault

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/verbs"
)

// Request is what a Failure names in place of a call, to fail a work request.
const Request = "request"

// Failure is one fail=WHAT:N:HOW.
type Failure struct {
	// What is the name of a Call, or Request.
	What string
	// N counts from 1. Onward fails all later ones too.
	N      uint64
	Onward bool
	// One of these three says how.
	Errno  syscall.Errno
	Event  string
	Status verbs.Status
}

// statuses has libibverbs' names, less their IBV_WC_, of the ways in which a request can fail.
var statuses = map[string]verbs.Status{
	"LOC_LEN_ERR": verbs.LocalLengthError, "LOC_QP_OP_ERR": verbs.LocalOperationError, "LOC_PROT_ERR": verbs.LocalProtectionError,
	"WR_FLUSH_ERR": verbs.Flushed, "MW_BIND_ERR": verbs.BindError, "BAD_RESP_ERR": verbs.BadResponse, "LOC_ACCESS_ERR": verbs.LocalAccessError,
	"REM_INV_REQ_ERR": verbs.RemoteInvalidRequest, "REM_ACCESS_ERR": verbs.RemoteAccessError, "REM_OP_ERR": verbs.RemoteOperationError,
	"RETRY_EXC_ERR": verbs.RetryExceeded, "RNR_RETRY_EXC_ERR": verbs.RNRRetryExceeded,
	"REM_ABORT_ERR": 16, "FATAL_ERR": 19, "RESP_TIMEOUT_ERR": 20, "GENERAL_ERR": 21,
}

// parseFailure reads WHAT[:N][:HOW].
func parseFailure(text string) (f Failure, err error) {
	parts := strings.Split(strings.ReplaceAll(text, " ", ""), ":")
	f = Failure{What: strings.ToLower(parts[0]), N: 1}
	parts = parts[1:]
	if len(parts) > 0 && !startsWithLetter(parts[0]) {
		number, onward := strings.CutSuffix(parts[0], "+")
		f.Onward = onward
		if err := netem.Count(&f.N)(number); err != nil {
			return f, fmt.Errorf("%w to say which fails, as in ibv_reg_mr:3 or ibv_reg_mr:3+", err)
		}
		parts = parts[1:]
	}
	if len(parts) > 1 {
		return f, errors.New("type the call, which one fails and how, as in ibv_reg_mr:3:ENOMEM")
	}
	how := strings.ToUpper(strings.Join(parts, ""))
	if f.What == Request {
		return f, f.setStatus(how)
	}
	call := CallNamed(f.What)
	if call == nil {
		return f, fmt.Errorf("%q can't be made to fail: 'softverbs help faults' lists the calls that can", f.What)
	}
	return f, f.setOutcome(call, how)
}

func startsWithLetter(text string) bool {
	return text != "" && strings.ToLower(text[:1]) != strings.ToUpper(text[:1])
}

func (f *Failure) setStatus(name string) error {
	f.Status = statuses[strings.TrimPrefix(name, "IBV_WC_")]
	if name == "" {
		f.Status = verbs.RetryExceeded
	}
	if f.Status == verbs.Success {
		return fmt.Errorf("%s is not an error status: use %s", name, strings.Join(slices.Sorted(maps.Keys(statuses)), ", "))
	}
	return nil
}

func (f *Failure) setOutcome(call *Call, name string) error {
	event := strings.TrimPrefix(name, "RDMA_CM_EVENT_")
	switch {
	case name == "":
		f.Errno = call.Errno
	case slices.Contains(call.Events, event):
		f.Event = event
	case errnoNamed(name) != 0:
		f.Errno = errnoNamed(name)
	default:
		choices := append([]string{"an errno such as " + unix.ErrnoName(call.Errno)}, call.Events...)
		return fmt.Errorf("%s can't fail with %s: name %s", call.Name, name, strings.Join(choices, " or "))
	}
	return nil
}

// errnoNamed returns 0 for an unknown name.
func errnoNamed(name string) syscall.Errno {
	aliases := map[string]syscall.Errno{"EOPNOTSUPP": unix.EOPNOTSUPP, "EWOULDBLOCK": unix.EWOULDBLOCK, "EUCLEAN": unix.EUCLEAN}
	for errno := syscall.Errno(1); errno <= unix.EHWPOISON; errno++ {
		if unix.ErrnoName(errno) == name {
			return errno
		}
	}
	return aliases[name]
}

// String returns the failure as an item of --faults.
func (f Failure) String() string {
	how, onward := f.Event, ""
	if f.Errno != 0 {
		how = unix.ErrnoName(f.Errno)
	}
	for name, status := range statuses {
		if status == f.Status {
			how = name
		}
	}
	if f.Onward {
		onward = "+"
	}
	return fmt.Sprintf("fail=%s:%d%s:%s", f.What, f.N, onward, how)
}

// Failer counts calls and requests, and says which are to fail. It is not safe for concurrent use.
type Failer struct {
	failures []Failure
	counts   map[string]uint64
}

// NewFailer returns a Failer for this process, which fails nothing if FailIn names another.
func (f Faults) NewFailer() *Failer {
	failer := &Failer{counts: map[string]uint64{}}
	if f.FailIn == "" || slices.Contains(CommandWords(), f.FailIn) {
		failer.failures = f.Failures
	}
	return failer
}

// CommandWords returns the words by which fail-in can name this process: its program's name, and its arguments.
func CommandWords() []string {
	line, _ := os.ReadFile("/proc/self/cmdline") // Inside a C program, os.Args is not the program's.
	words := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	words[0] = filepath.Base(words[0])
	return words
}

// Count counts a call or a request, and returns its number and its failure, which may be nil.
func (f *Failer) Count(what string) (n uint64, failure *Failure) {
	f.counts[what]++
	n = f.counts[what]
	for i, candidate := range f.failures {
		if candidate.What == what && (n == candidate.N || n > candidate.N && candidate.Onward) {
			return n, &f.failures[i]
		}
	}
	return n, nil
}

// NeedsLibrary says that only the C library can inject the failure. A device injects the others.
func (f Failure) NeedsLibrary() bool {
	return f.Errno != 0 || f.Event == EventAddrError || f.Event == EventRouteError
}

// Injected returns what to tell the user when the failure happens at a call's or a request's number.
func (f Failure) Injected(n uint64) error { return fmt.Errorf("injected %v at %s %d", f, f.What, n) }

// LostRequest returns the failure of a request whose peer never answers.
func LostRequest(n uint64) Failure { return Failure{What: Request, N: n, Status: verbs.RetryExceeded} }
