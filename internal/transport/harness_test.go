package transport

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/must"
)

const (
	testMTU = 256
	// Both directions start just before the PSNs wrap. Tests count packets from there.
	firstPSN wire.PSN = 1<<24 - 2
	peerQP   wire.QPN = 0x020007
	// base is the address by which requests name the first byte of a node's memory.
	base      = 0x10000
	allRights = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
)

var ownAddr, peerAddr = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

// node is a NIC with one QP and one region. It is the NIC's Network and Host, and records what they
// are given. The test plays the peer.
type node struct {
	t       *testing.T
	options nodeOptions
	nic     *NIC
	pd      *mr.PD
	cq      *CQ
	qp      *QP
	memory  []byte
	key     wire.Key

	sent      []wire.Packet
	events    []verbs.EventType
	explained []string
	// busy makes the link refuse packets.
	busy bool
	// These decide what Lagging says.
	peerIsLocal, peerIsStopped bool
}

type nodeOptions struct {
	profile string
	kind    verbs.QPKind
	// segment, if not 0, makes the link lossless.
	segment int
	// change, if not nil, edits the attributes with which the QP is connected.
	change func(*Attributes)
}

func newNode(t *testing.T, o nodeOptions) *node {
	n := &node{t: t, options: o, memory: make([]byte, 4096)}
	caps := verbs.Default()
	if o.profile != "" {
		caps = must.Get(verbs.Lookup(o.profile))
	}
	n.nic = NewNIC(Config{
		Caps: &caps, Network: n, Host: n, Rand: rand.New(rand.NewPCG(1, 1)), Counters: new(stats.Counters),
		Explain: func(cause error) { n.explained = append(n.explained, cause.Error()) },
	})
	n.nic.SetTime(time.Second)
	n.pd = must.Get(n.nic.Keys.NewPD())
	n.cq = must.Get(n.nic.CreateCQ(256))
	spec := mr.RegionSpec{Address: dma.Address(n.memory), Length: uint64(len(n.memory)), Start: base, Access: allRights, Keep: n.memory}
	n.key = must.Get(n.pd.Register(spec)).Value()
	kind := max(o.kind, verbs.RC)
	sizes := QPSizes{SendDepth: 8, ReceiveDepth: 8, SendSGEs: 2, ReceiveSGEs: 2, Inline: min(64, caps.MaxInline)}
	n.qp = must.Get(n.nic.CreateQP(QPConfig{Kind: kind, PD: n.pd, SendCQ: n.cq, ReceiveCQ: n.cq, QPSizes: sizes}))
	n.connect(n.qp)
	return n
}

func (n *node) connect(qp *QP) {
	a := Attributes{
		Port: 1, Access: allRights, QKey: 7, Dest: Address{GID: peerAddr.As16()}, DestQP: peerQP, MTU: testMTU,
		SendPSN: firstPSN, ReceivePSN: firstPSN, Timeout: 14, RNRTimer: 12, Retries: 2, RNRRetries: 1,
		InitiatorDepth: 2, ResponderResources: 2,
	}
	if n.options.change != nil {
		n.options.change(&a)
	}
	for _, state := range []verbs.State{verbs.Init, verbs.ReadyToReceive, verbs.ReadyToSend} {
		a.State = state
		must.Do(qp.Modify(a, qp.RequiredFor(state)))
	}
}

func (*node) Info() link.Info {
	return link.Info{Addr: ownAddr, MTU: wire.MaxMTU, Slot: 1, Window: 1 << 20}
}

func (n *node) Segment(*link.Route) int { return n.options.segment }
func (n *node) Lagging(_ *link.Route, mark *link.Mark) bool {
	if n.peerIsLocal {
		isFirst := *mark == 0
		*mark = 1
		return isFirst || n.peerIsStopped
	}
	return false
}

func (*node) ReportHopLimits()                     {}
func (*node) Join(netip.Addr) error                { return nil }
func (*node) Leave(netip.Addr)                     {}
func (n *node) Event(e Event)                      { n.events = append(n.events, e.Type) }
func (*node) Management(_, _ netip.Addr, _ []byte) {}
func (*node) Sync(mr.Store, []byte, func(error))   {}

func (n *node) Send(_ *link.Route, header []byte, payload [][]byte) error {
	if n.busy {
		return link.ErrBusy
	}
	n.sent = append(n.sent, slices.Concat(header, slices.Concat(payload...), make([]byte, wire.BTH(header).Pad())))
	return nil
}

// step does what a shard does before it gives up its lock.
func (n *node) step() {
	n.nic.Transmit()
	n.nic.SendAcks()
}

// wait lets time pass, and runs each timer when it is due.
func (n *node) wait(d time.Duration) {
	end := n.nic.now + d
	for {
		at, any := n.nic.Deadline()
		if !any || at > end {
			break
		}
		n.nic.SetTime(at)
		n.nic.Expire()
		n.step()
	}
	n.nic.SetTime(end)
}

func (n *node) sge(offset, length int) []SGE {
	return []SGE{{Address: base + uint64(offset), Length: uint32(length), Key: n.key}}
}

// post posts a signalled request on the first bytes of the memory.
func (n *node) post(id uint64, op verbs.Op, length int) {
	must.Do(n.qp.Post(&WorkRequest{ID: id, Op: op, Flags: verbs.Signaled, Address: base, Key: 0x1234}, n.sge(0, length)))
	n.step()
}

// packet builds the peer's packet with this index in its sequence.
func (n *node) packet(opcode wire.Opcode, index int, headers, payload []byte) wire.Packet {
	pad := wire.Padding(len(payload))
	bth := wire.BTHFields{Opcode: opcode, Pad: uint8(pad), DestQP: n.qp.number, PSN: firstPSN.Add(int64(index))}
	return slices.Concat(bth.Append(nil), headers, payload, make([]byte, pad))
}

func (n *node) deliver(packet wire.Packet) {
	n.nic.Deliver(&link.Packet{Data: packet, Source: peerAddr, Dest: ownAddr, Segmented: n.options.segment > 0})
}

// in delivers one packet, and lets the NIC answer.
func (n *node) in(opcode wire.Opcode, index int, headers, payload []byte) {
	n.deliver(n.packet(opcode, index, headers, payload))
	n.step()
}

func (n *node) reth(offset, length int) []byte {
	return wire.AppendRETH(nil, base+uint64(offset), n.key, uint32(length))
}

func aeth(syndrome wire.Syndrome) []byte { return wire.AppendAETH(nil, syndrome, 0) }

func filled(length int, value byte) []byte { return slices.Repeat([]byte{value}, length) }

var nakNames = map[wire.Syndrome]string{
	wire.NakSequence: "sequence", wire.NakInvalidRequest: "invalid", wire.NakAccess: "access", wire.NakOperation: "operation",
}

// describe gives a packet's opcode, its index in the sequence, its NAK and its payload's length.
func describe(p wire.Packet) string {
	opcode := p.BTH().Opcode()
	text := fmt.Sprintf("%v #%d", opcode, p.BTH().PSN().Sub(firstPSN))
	if opcode.Traits()&wire.HasAETH != 0 {
		switch syndrome := p.AETH().Syndrome(); {
		case syndrome.IsRNR():
			text += " NAK RNR"
		case !syndrome.IsAck():
			text += " NAK " + nakNames[syndrome]
		}
	}
	if length := len(p.Payload()); length > 0 {
		text += fmt.Sprintf(" +%d", length)
	}
	return text
}

// out checks the packets that have been sent since its last call, and returns them.
func (n *node) out(want ...string) []wire.Packet {
	n.t.Helper()
	sent := n.sent
	n.sent = nil
	var got []string
	for _, p := range sent {
		got = append(got, describe(p))
	}
	expect(n.t, "packets", got, want)
	return sent
}

func (n *node) poll() (all []Completion) {
	for n.cq.Len() > 0 {
		all = append(all, *n.cq.Pop())
	}
	return all
}

// completed polls the CQ, and checks each completion's ID and status.
func (n *node) completed(want ...string) []Completion {
	n.t.Helper()
	all := n.poll()
	var got []string
	for _, c := range all {
		got = append(got, fmt.Sprint(c.ID, " ", c.Status))
	}
	expect(n.t, "completions", got, want)
	return all
}

func expect[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}
