package netem

import (
	"maps"
	"net/netip"
	"slices"
)

// Rules says what a fabric does to packets. The zero value is a perfect network. Once shared, it is
// not changed: Clone gives a copy to change.
type Rules struct {
	partitions []Command
	// down holds the hosts whose ports are down, and off those that have not started since a power cut.
	down, off map[netip.Addr]bool
	// faults holds what harms the packets that each host sends. The invalid address stands for the rest.
	faults map[netip.Addr]faults
	cuts   map[netip.Addr]Cuts
}

type faults struct {
	rates Rates
	seed  uint64
}

// Cuts is a host's power cuts so far: how many, and the seed of the last.
type Cuts struct {
	Count int
	Seed  uint64
}

// Clone returns rules that can be changed without changing these.
func (r *Rules) Clone() *Rules {
	return &Rules{slices.Clone(r.partitions), maps.Clone(r.down), maps.Clone(r.off), maps.Clone(r.faults), maps.Clone(r.cuts)}
}

// Apply carries out a command that has passed its Check.
func (r *Rules) Apply(c Command) {
	switch c.Action {
	case Partition:
		if !slices.ContainsFunc(r.partitions, func(old Command) bool { return old.String() == c.String() }) {
			r.partitions = append(r.partitions, c)
		}
	case Heal:
		r.partitions = nil
	case Reset:
		*r = Rules{cuts: r.cuts}
	case SetFaults:
		if len(c.Groups) == 0 {
			r.faults = nil
			r.setFaults(netip.Addr{}, c)
		}
	}
	for _, host := range c.Hosts() {
		r.applyTo(host, c)
	}
}

func (r *Rules) applyTo(host netip.Addr, c Command) {
	switch c.Action {
	case PortDown:
		put(&r.down, host, true)
	case PortUp:
		delete(r.down, host)
	case SetFaults:
		r.setFaults(host, c)
	case PowerCut:
		put(&r.off, host, true)
		put(&r.cuts, host, Cuts{r.cuts[host].Count + 1, c.Seed})
	case PowerOn:
		delete(r.off, host)
	}
}

// setFaults keeps an entry without rates only as an exception from the faults of all hosts.
func (r *Rules) setFaults(host netip.Addr, c Command) {
	_, allHaveFaults := r.faults[netip.Addr{}]
	if c.Rates == (Rates{}) && !allHaveFaults {
		delete(r.faults, host)
		return
	}
	put(&r.faults, host, faults{c.Rates, c.Seed})
}

func put[V any](table *map[netip.Addr]V, host netip.Addr, value V) {
	if *table == nil {
		*table = map[netip.Addr]V{}
	}
	(*table)[host] = value
}

// Perfect says that no rule touches any packet.
func (r *Rules) Perfect() bool { return len(r.partitions)+len(r.down)+len(r.off)+len(r.faults) == 0 }

// Blocks says whether every packet from one host to another is lost. A packet to a multicast group
// is blocked only if its sender is cut off altogether, so ask again for each receiver.
func (r *Rules) Blocks(from, to netip.Addr) bool {
	if r.down[from] || r.down[to] || r.off[from] || r.off[to] {
		return true
	}
	return !to.IsMulticast() && slices.ContainsFunc(r.partitions, func(p Command) bool { return p.separates(from, to) })
}

func (c Command) separates(from, to netip.Addr) bool {
	sender, receiver := c.side(from), c.side(to)
	return sender >= 0 && receiver >= 0 && (sender < receiver || sender > receiver && !c.OneWay)
}

// side returns a host's place among the sides of a partition, or -1.
func (c Command) side(host netip.Addr) int {
	side := slices.IndexFunc(c.Groups, func(g Group) bool { return slices.Contains(g, host) })
	if side < 0 && len(c.Groups) == 1 {
		return 1
	}
	return side
}

// Faults returns what harms the packets that a host sends.
func (r *Rules) Faults(host netip.Addr) (rates Rates, seed uint64) {
	found, named := r.faults[host]
	if !named {
		found = r.faults[netip.Addr{}]
	}
	return found.rates, found.seed
}

// Affects says whether a rule can touch a packet between two hosts, in either direction.
func (r *Rules) Affects(a, b netip.Addr) bool {
	there, _ := r.Faults(a)
	back, _ := r.Faults(b)
	return there != Rates{} || back != Rates{} || r.Blocks(a, b) || r.Blocks(b, a)
}

// silences says that nothing gets from one host to another, by whatever rule.
func (r *Rules) silences(from, to netip.Addr) bool {
	rates, _ := r.Faults(from)
	return rates.Loss == 1 || rates.Corrupt == 1 || r.Blocks(from, to)
}

// IsDown says whether a host's port is down.
func (r *Rules) IsDown(host netip.Addr) bool { return r.down[host] }

// IsOff says whether no process has started on a host since its power was cut.
func (r *Rules) IsOff(host netip.Addr) bool { return r.off[host] }

// Cuts returns a host's power cuts so far.
func (r *Rules) Cuts(host netip.Addr) Cuts { return r.cuts[host] }

// CutSince returns the hosts that have had a power cut since some earlier rules.
func (r *Rules) CutSince(earlier *Rules) Group {
	return slices.DeleteFunc(hostsOf(r.cuts), func(host netip.Addr) bool { return r.cuts[host].Count == earlier.cuts[host].Count })
}

// InForce returns commands that would make a perfect network into this one.
func (r *Rules) InForce() []Command {
	commands := slices.Clone(r.partitions)
	for _, host := range hostsOf(r.down) {
		commands = append(commands, Command{Action: PortDown, Groups: []Group{{host}}})
	}
	for _, host := range hostsOf(r.faults) {
		c := Command{Action: SetFaults, Rates: r.faults[host].rates, Seed: r.faults[host].seed}
		if host.IsValid() {
			c.Groups = []Group{{host}}
		}
		commands = append(commands, c)
	}
	for _, host := range hostsOf(r.off) {
		commands = append(commands, Command{Action: PowerCut, Groups: []Group{{host}}, Seed: r.cuts[host].Seed})
	}
	return commands
}

// hostsOf puts the invalid address first.
func hostsOf[V any](table map[netip.Addr]V) Group {
	return slices.SortedFunc(maps.Keys(table), netip.Addr.Compare)
}
