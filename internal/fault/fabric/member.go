package fabric

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/fault/powercut"
)

// member is one device's part in a fabric.
type member struct {
	fabric     *Fabric
	obey, stat *listener
	// atStart holds the rules that the device found. A later power cut ends its process.
	atStart *netem.Rules
	journal *powercut.Journal
	// forgetJournal takes the journal out of what a power cut reaches.
	forgetJournal func()
	// shards is whole before the sockets are served.
	shards     []*shard
	openShards atomic.Int32
}

// shard keeps one shard to the rules. Its fields are guarded by the shard's lock.
type shard struct {
	*netem.Link
	member *member
	device *device.Shard
	// generation is the fabric's, when rules was read.
	generation uint64
	rules      *netem.Rules
	// active is rules, or nil if they touch no packet.
	active   *netem.Rules
	portDown bool
	// cut is the power cut that is ending the process, once there is one.
	cut netem.Cuts
}

// Join returns the instrument behind --fabric, for one device. witness is told each rule that the
// device finds in force, and each later command.
func Join(directory string, witness func(command string)) device.Instrument {
	var m *member
	return func(parts *device.Parts) (attach func(*device.Shard), err error) {
		if parts.Sibling == nil {
			m = new(member)
			if err := m.join(directory, witness, parts); err != nil {
				return nil, errors.Join(err, m.leave())
			}
		}
		return m.addShard(parts), nil
	}
}

func (m *member) join(directory string, witness func(string), parts *device.Parts) (err error) {
	if m.fabric, err = Open(directory); err != nil {
		return err
	}
	// The sockets come before the rules, so that a command is either read here or waits for us.
	if m.obey, err = m.fabric.listen(obeySuffix); err != nil {
		return err
	}
	if m.stat, err = m.fabric.listen(statSuffix); err != nil {
		return err
	}
	m.atStart = m.readRules()
	m.fabric.onCommand = func(c netem.Command) { witness(c.String()) }
	for _, c := range m.atStart.InForce() {
		witness(c.String())
	}
	m.journal = powercut.NewJournal(parts.Storage)
	m.forgetJournal = powercut.OnCut(m.journal.CutWithSeed)
	parts.Opened = append(parts.Opened, m.serve)
	off := slices.DeleteFunc(parts.Port.Addrs(), func(addr netip.Addr) bool { return !m.atStart.IsOff(addr) })
	if len(off) == 0 {
		return nil
	}
	return m.fabric.append(netem.Command{Action: netem.PowerOn, Groups: []netem.Group{off}})
}

func (m *member) readRules() *netem.Rules {
	rules, err := m.fabric.Rules()
	if err != nil {
		fmt.Fprintln(os.Stderr, "softverbs:", err)
	}
	return rules
}

func (m *member) addShard(parts *device.Parts) (attach func(*device.Shard)) {
	s := &shard{member: m, rules: m.atStart}
	s.Link = netem.NewLink(parts.Link, s.currentRules, parts.Counters)
	m.shards = append(m.shards, s)
	m.openShards.Add(1)
	parts.Link = s
	parts.Storage = m.journal
	parts.OnStore = m.journal.Storing
	return func(d *device.Shard) {
		s.device = d
		s.Start(d)
		s.catchUp()
	}
}

func (m *member) serve(d *device.Device) {
	m.stat.serve(d.Answer)
	m.obey.serve(func(socket int) {
		// With every lock, no packet is between a look at the old rules and its delivery.
		d.Lock()
		for _, s := range m.shards {
			s.catchUp()
		}
		if cut := m.shards[0].cut; cut.Count > 0 {
			_ = unix.Send(socket, []byte{answerDying}, unix.MSG_NOSIGNAL) // The command may have stopped waiting.
			powercut.Now(cut.Seed)
		}
		d.Unlock()
		_ = unix.Send(socket, []byte{answerObeying}, unix.MSG_NOSIGNAL)
	})
}

func (m *member) closeSockets() {
	for _, l := range []**listener{&m.obey, &m.stat} {
		if *l != nil {
			(*l).close()
			*l = nil
		}
	}
}

func (m *member) leave() error {
	m.closeSockets()
	if m.forgetJournal != nil {
		m.forgetJournal()
	}
	if m.fabric == nil {
		return nil
	}
	return m.fabric.Close()
}

// currentRules costs one load while the rules stay the same.
func (s *shard) currentRules() *netem.Rules {
	if s.member.fabric.generation.Load() != s.generation && s.device != nil && !s.device.Closed() {
		s.catchUp()
	}
	return s.active
}

// catchUp takes in the commands that have been given. It may run within a call of the transport or the CM.
func (s *shard) catchUp() {
	m, earlier := s.member, s.rules
	s.generation = m.fabric.generation.Load()
	s.rules = m.readRules()
	s.active = s.rules
	if s.rules.Perfect() {
		s.active = nil
	}
	// Even if no rule is left, one may have come and gone while this process was stopped.
	s.device.Defer(s.device.NIC.ExpectLoss)
	for _, host := range s.rules.CutSince(earlier) {
		s.device.CM.PeersLostPower(host)
		if s.device.Port.Index(host) >= 0 {
			s.cut = s.rules.Cuts(host)
		}
	}
	if down := slices.ContainsFunc(s.device.Port.Addrs(), s.rules.IsDown); down != s.portDown {
		s.portDown = down
		s.device.HoldPortDown(down)
	}
	s.Down = s.portDown || s.cut.Count > 0
}

// Close implements link.Link. The first shard is the first to close, and the last one leaves the fabric.
func (s *shard) Close() error {
	m := s.member
	if s == m.shards[0] {
		m.closeSockets()
	}
	err := s.Link.Close()
	if m.openShards.Add(-1) == 0 {
		err = errors.Join(err, m.leave())
	}
	return err
}
