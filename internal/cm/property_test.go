package cm

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// story is what one ID's application saw.
type story struct {
	id     *ID
	events string
	closed bool
}

var (
	activeStory  = regexp.MustCompile(`^(reply;)?(rejected;|unreachable;|connect error;)?$|^reply;disconnected;(timewait exit;)?$`)
	passiveStory = regexp.MustCompile(`^request;(established;)?(rejected;|unreachable;|connect error;)?$|^request;established;disconnected;(timewait exit;)?$`)
)

// play connects over a bad network, with applications that interfere at random if they are fickle.
// It returns all that happened.
func play(t *testing.T, seed uint64, fickle bool) string {
	net, client, server := newNetwork(t, seed)
	random := net.random
	net.loss, net.duplication, net.jitter = 0.2*random.Float64(), 0.2, time.Duration(random.Int64N(int64(300*time.Millisecond)))
	server.mtu = 256 << random.IntN(5)
	server.listen(mad.SpaceTCP, 0)

	var stories []*story
	var log strings.Builder
	meddle := func(s *story) {
		switch random.IntN(8) { // errors are expected: the state is arbitrary
		case 0:
			s.id.Close(net.now)
			s.closed = true
		case 1:
			_ = s.id.Disconnect(net.now)
		case 2:
			_ = s.id.Reject(net.now, nil)
		}
	}
	answer := func(s *story) {
		_ = s.id.Accept(net.now, Params{QPN: s.id.Path().RemoteQPN})
		_ = s.id.Establish(net.now)
	}
	handler := func(e Event) {
		if e.Kind == Request {
			e.ID.Owner = &story{id: e.ID}
			stories = append(stories, e.ID.Owner.(*story))
		}
		s := e.ID.Owner.(*story)
		s.events += e.Kind.String() + ";"
		fmt.Fprintf(&log, "%v %x %v %v\n", net.now, e.ID.ids, e.Kind, e.Err)
		if fickle {
			meddle(s)
		}
		if random.IntN(2) == 0 {
			answer(s)
		}
	}
	client.handler, server.handler = handler, handler

	const connections = 8
	for qpn := range wire.QPN(connections) {
		s := &story{id: client.connect(Params{QPN: qpn})}
		s.id.Owner, stories = s, append(stories, s)
		net.run(time.Duration(random.IntN(500)) * time.Millisecond)
		if fickle {
			meddle(stories[random.IntN(len(stories))])
		}
	}
	for range 30 {
		for _, s := range stories {
			answer(s)
		}
		net.run(time.Second)
	}

	open := 0
	for _, s := range stories {
		id := s.id
		if id.passive && !passiveStory.MatchString(s.events) || !id.passive && !activeStory.MatchString(s.events) {
			t.Fatalf("seed %d: ID %x saw %q\n%s", seed, id.ids, s.events, &log)
		}
		if id.state == ended {
			continue
		}
		open++
		other := server.byLocalID[id.ids.Remote]
		if id.passive {
			other = client.byLocalID[id.ids.Remote]
		}
		if id.state != established || other == nil || other.state != established ||
			id.path.SendPSN != other.path.ReceivePSN || id.path.MTU != server.mtu {
			t.Fatalf("seed %d: ID %x %s, and its peer disagrees\n%s", seed, id.ids, stateText[id.state], &log)
		}
	}
	if !fickle && open != 2*connections {
		t.Fatalf("seed %d: %d ends are open\n%s", seed, open, &log)
	}
	for _, s := range stories {
		s.id.Close(net.now)
	}
	net.run(20 * time.Second)
	client.expectEmpty()
	server.expectEmpty()
	return log.String()
}

func TestBothSidesAgreeOverABadNetwork(t *testing.T) {
	for seed := range uint64(600) {
		play(t, seed, seed%3 != 0)
	}
}

func TestASeedRepeatsExactly(t *testing.T) {
	for seed := range uint64(20) {
		equal(t, "history", play(t, seed, true), play(t, seed, true))
	}
}

func TestManyConnectionsLeaveNothingBehind(t *testing.T) {
	net, client, server, first, _ := connected(t)
	server.handler = func(e Event) {
		server.cooperate(e)
		if e.Kind == Disconnected {
			e.ID.Close(net.now)
		}
	}
	open := []*ID{first}
	for i := range uint32(110_000) {
		id := client.connect(Params{QPN: wire.QPN(100 + i)})
		net.run(0)
		equal(t, "state", id.state, established)
		if len(open) < 10_000 {
			open = append(open, id)
		} else {
			id.Close(0)
		}
		client.events, client.sent, server.events, server.sent = nil, nil, nil, nil
	}
	net.run(0)
	equal(t, "IDs held", len(server.byLocalID), len(open)+maxTimewait)
	for _, id := range open {
		id.Close(0)
	}
	net.run(timewaitPeriod)
	client.expectEmpty()
	server.expectEmpty()
}

// FuzzReceive gives a run of MADs to managers with an ID in each state. The seeds are their own
// traffic, so that the communication IDs match.
func FuzzReceive(f *testing.F) {
	prepare := func(t testing.TB) (net *network, client, server *node, ids []*ID) {
		net, client, server, active, passive := connected(t)
		client.handler, server.handler = nil, nil
		ids = append(ids, active, passive, server.listen(mad.SpaceUDP, 0), client.id(mad.SpaceUDP))
		client.must(dial(ids[3], 0, dest, Params{}))
		ids = append(ids, client.connect(Params{QPN: 1}), client.connect(Params{QPN: 2}))
		net.run(0)
		server.must(server.events[1].ID.Accept(0, Params{QPN: 1}))
		net.run(keepaliveInterval)
		return net, client, server, ids
	}
	_, client, server, ids := prepare(f)
	for _, message := range append(client.sent, server.sent...) {
		f.Add(mad.Marshal(1, message))
	}
	for _, id := range ids {
		var run []byte
		for _, message := range []mad.Message{&mad.RTU{IDs: id.ids}, id.dreq(), &mad.DREP{IDs: id.ids}, &mad.REJ{IDs: id.ids}} {
			run = append(run, id.marshal(message)...)
		}
		f.Add(run)
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		net, client, server, ids := prepare(t)
		for len(input) > 0 {
			size := min(len(input), mad.Size)
			server.Receive(net.now, clientAddr, server.addr, input[:size])
			client.Receive(net.now, serverAddr, client.addr, input[:size])
			net.run(50 * time.Millisecond)
			input = input[size:]
		}
		server.listenerAt(mad.SpaceTCP.Service(port), serverAddr).Close(net.now)
		for _, e := range server.events {
			ids = append(ids, e.ID)
		}
		for _, id := range ids {
			id.Close(net.now)
		}
		net.run(20 * time.Second)
		client.expectEmpty()
		server.expectEmpty()
	})
}
