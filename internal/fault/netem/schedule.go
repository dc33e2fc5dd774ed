package netem

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Step is a command, and when it is given, counting from the start of its schedule.
type Step struct {
	At time.Duration
	Command
}

// String returns the step as a line of a schedule.
func (s Step) String() string { return fmt.Sprint(s.At, " ", s.Command) }

// ParseSchedule reads a step from each line, but for empty ones and comments after a #.
func ParseSchedule(text string) (steps []Step, err error) {
	const byteOrderMark = "\ufeff"
	lines := strings.FieldsFuncSeq(strings.TrimPrefix(text, byteOrderMark), func(r rune) bool { return r == '\n' || r == '\r' })
	var last time.Duration
	for line := range lines {
		line, _, _ = strings.Cut(line, "#")
		if strings.TrimSpace(line) == "" {
			continue
		}
		step, err := parseStep(strings.Fields(line), last)
		if err != nil {
			return nil, errs.Invalid("in the step %q, %v", strings.TrimSpace(line), err)
		}
		steps = append(steps, step)
		last = step.At
	}
	return steps, nil
}

func parseStep(words []string, earliest time.Duration) (step Step, err error) {
	step.At, err = time.ParseDuration(words[0])
	if err != nil || step.At < 0 {
		return step, errs.Invalid("the first word must be a time with its unit, as in: 250ms heal")
	}
	if step.At < earliest {
		return step, errs.Invalid("the time is before the last step's, %v: times count from the start", earliest)
	}
	step.Command, err = ParseCommand(words[1:])
	return step, err
}

// Plan describes a random schedule.
type Plan struct {
	Seed  uint64
	Hosts Group
	// Spared holds further hosts, which are partitioned but keep their power.
	Spared Group
	Steps  int
	// Interval is the mean time between steps.
	Interval time.Duration
}

const maxSteps = 1 << 20

// Schedule returns partitions, heals and power cuts, and a heal after them. It follows from the plan alone.
func (p Plan) Schedule() ([]Step, error) {
	everyone := slices.Concat(p.Hosts, p.Spared)
	switch {
	case len(everyone) < 2:
		return nil, errs.Invalid("a random schedule needs two hosts or more")
	case p.Steps < 1 || p.Steps > maxSteps:
		return nil, errs.Invalid("a random schedule has 1 to %d steps, not %d", maxSteps, p.Steps)
	case p.Interval < time.Millisecond || p.Interval > time.Hour:
		return nil, errs.Invalid("the interval must be from 1ms to 1h, not %v", p.Interval)
	}
	if err := (Command{Action: Partition, Groups: []Group{everyone}}).Check(); err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(p.Seed, 0))
	var steps []Step
	var at time.Duration
	add := func(c Command) {
		at += (p.Interval/2 + time.Duration(random.Int64N(int64(p.Interval)))).Round(time.Millisecond)
		steps = append(steps, Step{at, c})
	}
	partitioned := false
	for range p.Steps {
		switch {
		case partitioned && random.IntN(3) > 0:
			add(Command{Action: Heal})
			partitioned = false
		case len(p.Hosts) > 0 && random.IntN(3) == 0:
			victims, _ := split(random, p.Hosts, 1+random.IntN(len(p.Hosts)))
			add(Command{Action: PowerCut, Groups: []Group{victims}, Seed: 1 + random.Uint64N(1e9)})
		default:
			first, second := split(random, everyone, 1+random.IntN(len(everyone)-1))
			add(Command{Action: Partition, Groups: []Group{first, second}, OneWay: random.IntN(4) == 0})
			partitioned = true
		}
	}
	if partitioned {
		add(Command{Action: Heal})
	}
	return steps, nil
}

// split picks some hosts at random, and keeps the order of both parts.
func split(random *rand.Rand, hosts Group, count int) (picked, rest Group) {
	for i, rank := range random.Perm(len(hosts)) {
		if rank < count {
			picked = append(picked, hosts[i])
		} else {
			rest = append(rest, hosts[i])
		}
	}
	return picked, rest
}
