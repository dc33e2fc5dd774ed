package fault

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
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
}

// FaultsHelp describes the syntax.
const FaultsHelp = `--faults takes a comma-separated list of:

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
  seed=7             make the same choices as another run

An operation is a work request that the device starts, or one that it executes for a peer.`

const maxDelay = time.Minute

func (f *Faults) setters() map[string]func(string) error {
	return map[string]func(string) error{
		"loss": share(&f.Loss), "duplicate": share(&f.Duplicate), "reorder": share(&f.Reorder), "corrupt": share(&f.Corrupt),
		"delay": duration(&f.Delay), "port-up": duration(&f.PortUp), "relax-ordering": onOff(&f.Relax), "seed": count(&f.Seed),
		"port-down": count(&f.PortDown), "qp-fail": count(&f.QPFail), "device-fail": count(&f.DeviceFail), "power-cut": count(&f.PowerCut),
	}
}

// FaultNames returns the names that ParseFaults takes, in order.
func FaultNames() []string { return slices.Sorted(maps.Keys(new(Faults).setters())) }

// ParseFaults reads a list such as "loss=1%,delay=2ms".
func ParseFaults(text string) (f Faults, err error) {
	setters, seen := f.setters(), map[string]bool{}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		name, value, _ := strings.Cut(item, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		switch {
		case !isWord(name) || strings.Contains(value, "="):
			return Faults{}, errs.Invalid("%q is not NAME=VALUE: type a list with commas, such as loss=0.5%%,delay=2ms", item)
		case setters[name] == nil:
			return Faults{}, errs.Invalid("there is no fault %q: use %s", name, strings.Join(FaultNames(), ", "))
		case seen[name]:
			return Faults{}, errs.Invalid("%s is given twice", name)
		}
		seen[name] = true
		if err := setters[name](strings.TrimSpace(value)); err != nil {
			return Faults{}, errs.Invalid("in %q, %v", item, err)
		}
	}
	if f.PortUp > 0 && f.PortDown == 0 {
		return Faults{}, errs.Invalid("port-up needs port-down")
	}
	return f, nil
}

var isWord = regexp.MustCompile(`^[a-z_-]+$`).MatchString

// share wants the percent sign, since a bare 1 could mean 1% or all.
func share(field *float64) func(string) error {
	return func(value string) error {
		number, isPercent := strings.CutSuffix(value, "%")
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if inRange := percent >= 0 && percent <= 100; err != nil || !inRange || !isPercent && percent != 0 {
			return errors.New("type a share from 0% to 100%, such as 0.5%")
		}
		*field = percent / 100
		return nil
	}
}

func duration(field *time.Duration) func(string) error {
	return func(value string) (err error) {
		if *field, err = time.ParseDuration(strings.ReplaceAll(value, " ", "")); err != nil || *field < 0 || *field > maxDelay {
			return errors.New("type a time of at most a minute with its unit, such as 2ms or 50us")
		}
		return nil
	}
}

func count(field *uint64) func(string) error {
	return func(value string) (err error) {
		if *field, err = strconv.ParseUint(value, 10, 64); err != nil || *field == 0 {
			return errors.New("type a whole number from 1 up")
		}
		return nil
	}
}

func onOff(field *bool) func(string) error {
	return func(value string) (err error) {
		*field, err = config.ParseSwitch(cmp.Or(value, "on"))
		return err
	}
}
