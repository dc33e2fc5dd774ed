package netem

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// Action is what a command does.
type Action string

// The actions, as they are typed.
const (
	Partition Action = "partition"
	Heal      Action = "heal"
	PortDown  Action = "port-down"
	PortUp    Action = "port-up"
	SetFaults Action = "faults"
	PowerCut  Action = "power-cut"
	// PowerOn is given by the first process to start on a host after a cut.
	PowerOn Action = "power-on"
	Reset   Action = "reset"
)

// Group is some hosts, each named by an address without a zone.
type Group []netip.Addr

// Command is one change of a fabric's rules.
type Command struct {
	Action Action
	// Groups holds the sides of a partition, or else the one group that the command is about. A
	// partition with one side cuts it off from all others. Faults without a group are for all hosts.
	Groups []Group
	// OneWay lets a partition's packets pass from later groups to earlier ones.
	OneWay bool
	Rates  Rates
	// Seed decides the fates that Rates gives, or what a power cut loses.
	Seed uint64
}

const allHosts = "all"

// usages gives an example of each action.
var usages = map[Action]string{
	Partition: "partition 127.0.0.2 127.0.0.3,127.0.0.4",
	Heal:      "heal",
	PortDown:  "port-down 127.0.0.2",
	PortUp:    "port-up 127.0.0.2",
	SetFaults: "faults 127.0.0.2 loss=1%,delay=2ms",
	PowerCut:  "power-cut 127.0.0.2",
	PowerOn:   "power-on 127.0.0.2",
	Reset:     "reset",
}

// IsKnown says whether there is such an action.
func (a Action) IsKnown() bool { return usages[a] != "" }

// ParseCommand reads the words that follow `softverbs fabric`.
func ParseCommand(words []string) (Command, error) {
	if len(words) == 0 || !Action(words[0]).IsKnown() {
		return Command{}, errs.Invalid("%q is not a command: use partition, heal, port-down, port-up, faults, power-cut or reset", strings.Join(words, " "))
	}
	c := Command{Action: Action(words[0])}
	operands, err := c.takeFlags(words[1:])
	if err != nil {
		return Command{}, err
	}
	if c.Action == SetFaults {
		if operands, err = c.takeRates(operands); err != nil {
			return Command{}, err
		}
	}
	for _, operand := range operands {
		group, err := ParseGroup(operand)
		if err != nil {
			return Command{}, err
		}
		c.Groups = append(c.Groups, group)
	}
	if c.Action != Partition && len(c.Groups) > 1 {
		c.Groups = []Group{slices.Concat(c.Groups...)}
	}
	return c, c.Check()
}

func (c *Command) takeFlags(words []string) (operands []string, err error) {
	for i := 0; i < len(words); i++ {
		switch word := words[i]; {
		case word == "--one-way" && c.Action == Partition:
			c.OneWay = true
		case word == "--seed" && c.Action == PowerCut && i+1 < len(words):
			i++
			if err := Count(&c.Seed)(words[i]); err != nil {
				return nil, errs.Invalid("%q is not a seed: %v", words[i], err)
			}
		case strings.HasPrefix(word, "-"):
			return nil, errs.Invalid("%s takes no %q", c.Action, word)
		default:
			operands = append(operands, word)
		}
	}
	return operands, nil
}

// takeRates returns the operands that name hosts.
func (c *Command) takeRates(operands []string) (hosts []string, err error) {
	if len(operands) < 2 {
		return nil, c.misused("hosts or all, and then a list of faults or none")
	}
	if list := strings.Join(operands[1:], ","); !strings.EqualFold(list, noRates) {
		err = c.Rates.Setters(&c.Seed).Parse(list)
	}
	if strings.EqualFold(operands[0], allHosts) {
		return nil, err
	}
	return operands[:1], err
}

// ParseGroup reads addresses with commas between them.
func ParseGroup(text string) (group Group, err error) {
	for name := range strings.SplitSeq(text, ",") {
		addr, err := netip.ParseAddr(strings.TrimSpace(name))
		if err != nil {
			return nil, errs.Invalid("%q is not a host: type its IP address, as given to --addr, and join a group's with commas and no spaces", name)
		}
		group = append(group, addr.Unmap().WithZone(""))
	}
	return group, nil
}

func (c Command) misused(needs string) error {
	return errs.Invalid("%s takes %s, as in: %s", c.Action, needs, usages[c.Action])
}

// Check refuses a command that has no meaning.
func (c Command) Check() error {
	takesHosts := c.Action != Heal && c.Action != Reset
	switch {
	case !takesHosts && len(c.Groups) > 0:
		return c.misused("no hosts")
	case takesHosts && c.Action != SetFaults && len(c.Groups) == 0, slices.ContainsFunc(c.Groups, func(g Group) bool { return len(g) == 0 }):
		return c.misused("the addresses of hosts")
	}
	seen := map[netip.Addr]bool{}
	for _, host := range slices.Concat(c.Groups...) {
		switch {
		case !host.IsValid() || host.IsUnspecified() || host.IsMulticast():
			return errs.Invalid("%v is not the address of a host", host)
		case seen[host]:
			return errs.Invalid("%v is named twice", host)
		}
		seen[host] = true
	}
	return nil
}

// Hosts returns all that the command names.
func (c Command) Hosts() Group { return slices.Concat(c.Groups...) }

// String returns the command as ParseCommand reads it.
func (c Command) String() string {
	words := []string{string(c.Action)}
	if c.OneWay {
		words = append(words, "--one-way")
	}
	if c.Action == PowerCut && c.Seed != 0 {
		words = append(words, fmt.Sprint("--seed ", c.Seed))
	}
	for _, group := range c.Groups {
		words = append(words, group.String())
	}
	if c.Action != SetFaults {
		return strings.Join(words, " ")
	}
	if len(c.Groups) == 0 {
		words = append(words, allHosts)
	}
	list := c.Rates.String()
	if c.Seed != 0 && list != noRates {
		list += fmt.Sprint(",seed=", c.Seed)
	}
	return strings.Join(append(words, list), " ")
}

func (g Group) String() string {
	names := make([]string, len(g))
	for i, host := range g {
		names[i] = host.String()
	}
	return strings.Join(names, ",")
}
