package netem

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Setters holds what takes the value of each name in a list of faults.
type Setters map[string]func(value string) error

// Names returns the names, in order.
func (s Setters) Names() []string { return slices.Sorted(maps.Keys(s)) }

var isWord = regexp.MustCompile(`^[a-z_-]+$`).MatchString

// Parse reads a list such as "loss=1%,delay=2ms". Only the repeatable names may come twice.
func (s Setters) Parse(text string, repeatable ...string) error {
	seen := map[string]bool{}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		name, value, _ := strings.Cut(item, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		switch {
		case !isWord(name) || strings.Contains(value, "="):
			return errs.Invalid("%q is not NAME=VALUE: type a list with commas, such as loss=0.5%%,delay=2ms", item)
		case s[name] == nil:
			return errs.Invalid("there is no fault %q: use %s", name, strings.Join(s.Names(), ", "))
		case seen[name] && !slices.Contains(repeatable, name):
			return errs.Invalid("%s is given twice", name)
		}
		seen[name] = true
		if err := s[name](strings.TrimSpace(value)); err != nil {
			return errs.Invalid("in %q, %v", item, err)
		}
	}
	return nil
}

// Setters returns those of the rates, and of the seed that goes with them.
func (r *Rates) Setters(seed *uint64) Setters {
	return Setters{
		"loss": share(&r.Loss), "duplicate": share(&r.Duplicate), "reorder": share(&r.Reorder), "corrupt": share(&r.Corrupt),
		"delay": Duration(&r.Delay), "seed": Count(seed),
	}
}

// String returns the rates as a list, or "none".
func (r Rates) String() string {
	var items []string
	addShare := func(name string, share float64) {
		const digits = 12 // More would show the error of scaling by 100.
		if share != 0 {
			items = append(items, name+"="+strconv.FormatFloat(100*share, 'g', digits, 64)+"%")
		}
	}
	addShare("loss", r.Loss)
	addShare("duplicate", r.Duplicate)
	addShare("reorder", r.Reorder)
	addShare("corrupt", r.Corrupt)
	if r.Delay != 0 {
		items = append(items, "delay="+r.Delay.String())
	}
	if len(items) == 0 {
		return noRates
	}
	return strings.Join(items, ",")
}

const noRates = "none"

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

// MaxDelay is the longest time in a list of faults.
const MaxDelay = time.Minute

// Duration returns a setter for a time.
func Duration(field *time.Duration) func(string) error {
	return func(value string) (err error) {
		*field, err = time.ParseDuration(strings.ReplaceAll(value, " ", ""))
		if err != nil || *field < 0 || *field > MaxDelay {
			return errors.New("type a time of at most a minute with its unit, such as 2ms or 50us")
		}
		return nil
	}
}

// Count returns a setter for a number from 1 up.
func Count(field *uint64) func(string) error {
	return func(value string) (err error) {
		*field, err = strconv.ParseUint(value, 10, 64)
		if err != nil || *field == 0 {
			return errors.New("type a whole number from 1 up")
		}
		return nil
	}
}
