package cm

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

const (
	port      = 7471
	linuxGUID = 0x505400fffe123456
)

var (
	clientAddr = netip.MustParseAddr("192.0.2.1")
	serverAddr = netip.MustParseAddr("192.0.2.2")
	otherAddr  = netip.MustParseAddr("192.0.2.3")
	dest       = netip.AddrPortFrom(serverAddr, port)
)

type flight struct {
	due      time.Duration
	from, to netip.Addr
	datagram []byte
}

// network runs managers on a simulated clock.
type network struct {
	t       testing.TB
	now     time.Duration
	random  *rand.Rand
	nodes   []*node
	flights []flight

	loss, duplication float64
	jitter            time.Duration
	drop              func(mad.Message) bool
}

// node is a manager and its host. Without a handler it only records its events.
type node struct {
	*Manager
	net      *network
	addr     netip.Addr
	counters stats.Counters
	mtu      int
	presence link.Presence
	lagging  bool
	claims   map[uint64]int
	paused   bool // neither runs nor receives

	handler func(Event)
	events  []Event
	sent    []mad.Message
	lastTID uint64
}

func newNetwork(t testing.TB, seed uint64) (net *network, client, server *node) {
	net = &network{t: t, random: rand.New(rand.NewPCG(seed, 0))}
	return net, net.add(clientAddr, 1), net.add(serverAddr, 2)
}

func (net *network) add(addr netip.Addr, slot uint8) *node {
	n := &node{net: net, addr: addr, mtu: 4096, claims: map[uint64]int{}}
	n.Manager = New(Config{
		Slot: slot, Rand: rand.New(rand.NewPCG(net.random.Uint64(), 0)),
		Counters: &n.counters, Host: n, MTU: func() int { return n.mtu },
	})
	net.nodes = append(net.nodes, n)
	return n
}

func (n *node) Send(way Way, datagram []byte) {
	net := n.net
	transaction, message, err := mad.Parse(datagram)
	if err != nil {
		net.t.Fatalf("sent a bad MAD: %v", err)
	}
	n.sent, n.lastTID = append(n.sent, message), transaction
	if net.drop != nil && net.drop(message) {
		return
	}
	for more := true; more; more = net.random.Float64() < net.duplication {
		if net.random.Float64() >= net.loss {
			delay := time.Duration(net.random.Int64N(int64(net.jitter) + 1))
			net.flights = append(net.flights, flight{net.now + delay, way.Source, way.Dest, datagram})
		}
	}
}

// Claim counts the node's own claims in n.claims. A negative count is another device's.
func (n *node) Claim(b link.Binding) error {
	if n.claims[b.Service] < 0 {
		return syscall.EADDRINUSE
	}
	n.claims[b.Service]++
	return nil
}

func (n *node) Release(b link.Binding) {
	n.claims[b.Service]--
	if n.claims[b.Service] == 0 {
		delete(n.claims, b.Service)
	}
}

func (n *node) GIDs() []netip.Addr { return []netip.Addr{n.addr} }
func (n *node) DREQChanged(*ID)    {}

// dial connects an ID by the one way from its node's address.
func dial(id *ID, now time.Duration, to netip.AddrPort, p Params) error {
	own := id.manager.config.Host.GIDs()[0]
	route := Route{Local: own, Remote: to.Addr()}
	if to.IsValid() {
		route.Ways = []Way{{own, to.Addr()}}
	}
	if err := id.Resolve(route, to.Port()); err != nil {
		return err
	}
	return id.Connect(now, p)
}

func (n *node) Lagging(*link.Route, *link.Mark) bool { return n.lagging }

func (n *node) Presence(netip.Addr, wire.QPN) link.Presence { return n.presence }

func (n *node) Event(e Event) {
	n.events = append(n.events, e)
	if n.handler != nil {
		n.handler(e)
	}
}

// run lets time pass.
func (net *network) run(d time.Duration) {
	for end := net.now + d; ; {
		var due []flight
		net.flights = slices.DeleteFunc(net.flights, func(f flight) bool {
			if f.due <= net.now {
				due = append(due, f)
			}
			return f.due <= net.now
		})
		next := end + 1
		for _, n := range net.nodes {
			if n.paused {
				continue
			}
			for _, f := range due {
				if f.to == n.addr {
					n.Receive(net.now, f.from, n.addr, f.datagram)
				}
			}
			n.Expire(net.now)
			if deadline, ok := n.Deadline(); ok {
				next = min(next, deadline)
			}
		}
		for _, f := range net.flights {
			next = min(next, f.due)
		}
		net.now = min(next, end)
		if next > end {
			return
		}
	}
}

func (n *node) must(err error) {
	n.net.t.Helper()
	if err != nil {
		n.net.t.Fatal(err)
	}
}

func (n *node) id(space mad.PortSpace) *ID {
	id, err := n.NewID(space)
	n.must(err)
	return id
}

func (n *node) listen(space mad.PortSpace, backlog int) *ID {
	id := n.id(space)
	n.must(id.Bind(netip.AddrPortFrom(n.addr, port), BindOptions{}))
	n.must(id.Listen(backlog))
	return id
}

func (n *node) connect(p Params) *ID {
	id := n.id(mad.SpaceTCP)
	n.must(dial(id, n.net.now, dest, p))
	return id
}

// cooperate answers requests and replies from inside the handler.
func (n *node) cooperate(e Event) {
	switch e.Kind {
	case Request:
		n.must(e.ID.Accept(n.net.now, Params{QPN: e.ID.Path().RemoteQPN}))
	case Reply:
		n.must(e.ID.Establish(n.net.now))
	default:
	}
}

// connected returns a network with one established connection, and nothing recorded.
func connected(t testing.TB) (net *network, client, server *node, active, passive *ID) {
	net, client, server = newNetwork(t, 1)
	client.handler, server.handler = client.cooperate, server.cooperate
	server.listen(mad.SpaceTCP, 0)
	active = client.connect(Params{QPN: 17})
	net.run(0)
	client.expect(Reply)
	passive = server.expect(Request, Established).ID
	client.sent, server.sent = nil, nil
	return net, client, server, active, passive
}

// expect checks and forgets the events so far, and returns the last.
func (n *node) expect(kinds ...EventKind) (last Event) {
	n.net.t.Helper()
	var got []EventKind
	for _, last = range n.events {
		got = append(got, last.Kind)
	}
	if !slices.Equal(got, kinds) {
		n.net.t.Fatalf("at %v, %v had the events %v, want %v (last error: %v)", n.net.now, n.addr, got, kinds, last.Err)
	}
	n.events = nil
	return last
}

func (n *node) expectCause(kind EventKind, cause error) {
	n.net.t.Helper()
	if err := n.expect(kind).Err; !errors.Is(err, cause) {
		n.net.t.Fatalf("%v with the cause %q, want %q", kind, err, cause)
	}
}

func (n *node) inject(from netip.Addr, message mad.Message) {
	n.Receive(n.net.now, from, n.addr, mad.Marshal(0x1234, message))
}

// sentOne checks that exactly one message was sent, and forgets it.
func sentOne[M mad.Message](n *node) M {
	n.net.t.Helper()
	var message M
	ok := len(n.sent) == 1
	if ok {
		message, ok = n.sent[0].(M)
	}
	if !ok {
		n.net.t.Fatalf("sent %#v, want one %T", n.sent, message)
	}
	n.sent = nil
	return message
}

func is[M mad.Message](message mad.Message) bool {
	_, ok := message.(M)
	return ok
}

// linuxREQ is a request from another stack at clientAddr.
func linuxREQ(commID uint32, qpn wire.QPN) *mad.REQ {
	req := &mad.REQ{
		LocalID: commID, Service: mad.SpaceTCP.Service(port), GUID: linuxGUID, QPN: qpn, MTU: 1024,
		LocalGID: mad.GID(clientAddr), RemoteGID: mad.GID(serverAddr),
	}
	mad.IPHeader{Source: netip.AddrPortFrom(clientAddr, 40000), Dest: serverAddr}.Put(req.Private[:])
	return req
}

// expectEmpty checks that nothing is held for any connection.
func (n *node) expectEmpty() {
	n.net.t.Helper()
	held := []int{
		len(n.byLocalID), len(n.requests), len(n.remoteQPs), len(n.peers), len(n.sourcePorts),
		len(n.timers), n.timewait.Len(), n.halfOpen, n.closingIDs,
	}
	if slices.ContainsFunc(held, func(count int) bool { return count != 0 }) {
		n.net.t.Fatalf("%v still holds %v", n.addr, held)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func fails(t testing.TB, what string, err error, errno syscall.Errno) {
	t.Helper()
	if !errors.Is(err, errno) {
		t.Fatalf("%s: got %v, want %v", what, err, errno)
	}
}
