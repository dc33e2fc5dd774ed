package fault

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/device/config"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Faults is what --faults asks for.
type Faults struct {
	netem.Rates
	// Seed is 0 for a new one.
	Seed  uint64
	Relax bool
	// These happen at that operation of the device's, counting from 1; 0 means never.
	PortDown, QPFail, DeviceFail, PowerCut uint64
	// PortUp is how long after PortDown the port comes back; 0 means never.
	PortUp time.Duration
	// Failures happen in each process, or only in those with FailIn among their CommandWords.
	Failures []Failure
	FailIn   string
}

// FaultsHelp describes the syntax.
func FaultsHelp() string {
	names := make([]string, len(Calls))
	for i, call := range Calls {
		names[i] = call.Name
	}
	const perLine = 4
	text := syntax
	for line := range slices.Chunk(names, perLine) {
		text += "\n  " + strings.Join(line, " ")
	}
	return text
}

const syntax = `--faults takes a comma-separated list of:

  loss=1%            lose this share of the packets that the device sends
  duplicate=1%       send them twice
  reorder=1%         let later ones overtake them
  corrupt=1%         flip one of their bits
  delay=2ms          delay them all
  relax-ordering=on  place WRITEs to relaxed memory out of order
  port-down=N        take the port down at the Nth operation
  port-up=500ms      and bring it back this much later
  qp-fail=N          fail the QP of the Nth operation
  device-fail=N      fail the whole device at the Nth operation
  power-cut=N        at the Nth operation, lose part of what is unflushed and kill the process
  fail=WHAT:N:HOW    fail the Nth call or request, as below; N+ fails the later ones too
  fail-in=WORD       but only in processes that have WORD as their name or as an argument
  seed=7             make the same choices as another run

An operation is a work request that the device starts, or one that it executes for a peer.

fail may be repeated, and N and HOW may be left out:

  fail=ibv_reg_mr:3:ENOMEM              the call fails with that errno
  fail=request:5:REM_ACCESS_ERR         the send request completes with that IBV_WC_ status
  fail=rdma_connect:1:REJECTED          the event follows the call; or UNREACHABLE, or rdma_accept
  fail=rdma_resolve_addr:1:ADDR_ERROR   the same; or rdma_resolve_route and ROUTE_ERROR

These calls can fail:
`

func (f *Faults) setters() netem.Setters {
	setters := f.Setters(&f.Seed)
	maps.Copy(setters, netem.Setters{
		"relax-ordering": onOff(&f.Relax),
		"port-down":      netem.Count(&f.PortDown),
		"port-up":        netem.Duration(&f.PortUp),
		"qp-fail":        netem.Count(&f.QPFail),
		"device-fail":    netem.Count(&f.DeviceFail),
		"power-cut":      netem.Count(&f.PowerCut),
		"fail":           f.addFailure,
		"fail-in":        f.setFailIn,
	})
	return setters
}

// FaultNames returns the names that ParseFaults takes, in order.
func FaultNames() []string { return new(Faults).setters().Names() }

// ParseFaults reads a list such as "loss=1%,delay=2ms".
func ParseFaults(text string) (f Faults, err error) {
	if err := f.setters().Parse(text, "fail"); err != nil {
		return Faults{}, err
	}
	if f.PortUp > 0 && f.PortDown == 0 {
		return Faults{}, errs.Invalid("port-up needs port-down")
	}
	if f.FailIn != "" && len(f.Failures) == 0 {
		return Faults{}, errs.Invalid("fail-in needs fail")
	}
	return f, nil
}

func (f *Faults) addFailure(text string) error {
	failure, err := parseFailure(text)
	f.Failures = append(f.Failures, failure)
	return err
}

func (f *Faults) setFailIn(word string) error {
	f.FailIn = word
	if word == "" {
		return errors.New("type a program's name, or one of its arguments")
	}
	return nil
}

func onOff(field *bool) func(string) error {
	return func(value string) (err error) {
		*field, err = config.ParseSwitch(cmp.Or(value, "on"))
		return err
	}
}
