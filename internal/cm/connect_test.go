package cm

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func padded(text string, size int) string { return text + string(make([]byte, size-len(text))) }

func TestHandshakeGivesEachSideItsPath(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	listener := server.listen(mad.SpaceTCP, 1)
	active := client.connect(Params{
		QPN: 17, Type: UC, PrivateData: []byte("hello"), ResponderResources: 4, InitiatorDepth: 8,
		RetryCount: 200, RNRRetryCount: 5, SRQ: true, TrafficClass: 0x68, AckTimeout: 14,
	})
	req := sentOne[*mad.REQ](client)
	equal(t, "slot", req.LocalID>>24, 1)
	equal(t, "the announced PSN", req.PSN, active.Path().ReceivePSN)
	net.run(0)
	request := server.expect(Request)
	passive := request.ID
	equal(t, "listener", request.Listener, listener)
	equal(t, "request data", string(request.PrivateData), padded("hello", 56))
	equal(t, "passive path", passive.Path(), Path{
		Way: Way{serverAddr, clientAddr}, Type: UC, RemoteQPN: 17, SendPSN: req.PSN, ReceivePSN: passive.Path().ReceivePSN, MTU: 4096,
		ResponderResources: 8, InitiatorDepth: 4, RetryCount: 7, RNRRetryCount: 5, AckTimeout: 14,
		TrafficClass: 0x68, HopLimit: 64, RemoteSRQ: true,
	})
	equal(t, "addresses", [2]netip.AddrPort{passive.Local(), passive.Remote()}, [2]netip.AddrPort{dest, active.Local()})

	server.must(passive.Accept(0, Params{QPN: 33, PrivateData: []byte("hi"), ResponderResources: 2, InitiatorDepth: 3, RNRRetryCount: 6}))
	equal(t, "the REP's transaction", server.lastTID, client.lastTID)
	net.run(0)
	equal(t, "reply data", string(client.expect(Reply).PrivateData), padded("hi", 196))
	equal(t, "active path", active.Path(), Path{
		Way: Way{clientAddr, serverAddr}, Type: UC, LocalQPN: 17, RemoteQPN: 33, SendPSN: passive.Path().ReceivePSN, ReceivePSN: req.PSN, MTU: 4096,
		ResponderResources: 3, InitiatorDepth: 2, RetryCount: 7, RNRRetryCount: 6, AckTimeout: 14,
		TrafficClass: 0x68, HopLimit: 64,
	})
	client.must(active.Establish(0))
	net.run(0)
	server.expect(Established)
	equal(t, "claims", [2]int{len(client.claims), len(server.claims)}, [2]int{0, 1})
}

func TestConnectsToItselfOverIPv6(t *testing.T) {
	net, _, _ := newNetwork(t, 1)
	n := net.add(netip.MustParseAddr("2001:db8::1"), 3)
	n.listen(mad.SpaceIB, 0)
	active := n.id(mad.SpaceIB)
	n.must(dial(active, 0, netip.AddrPortFrom(n.addr, port), Params{QPN: 17}))
	net.run(0)
	passive := n.expect(Request).ID
	n.must(passive.Accept(0, Params{QPN: 18}))
	n.handler = n.cooperate
	net.run(time.Minute)
	n.expect(Reply, Established)
	equal(t, "remote", passive.Remote(), active.Local())
}

func TestBindReservesPorts(t *testing.T) {
	_, _, n := newNetwork(t, 1)
	first := n.listen(mad.SpaceTCP, 0)
	fails(t, "the same port", n.id(mad.SpaceTCP).Bind(netip.AddrPortFrom(serverAddr, port), BindOptions{}), syscall.EADDRINUSE)
	n.must(n.id(mad.SpaceUDP).Bind(netip.AddrPortFrom(serverAddr, port), BindOptions{}))
	first.Close(0)
	n.must(n.id(mad.SpaceTCP).Bind(netip.AddrPortFrom(serverAddr, port), BindOptions{}))

	for p := range uint16(ephemeralPorts) {
		if p != 100 {
			n.claims[mad.SpaceTCP.Service(firstEphemeral+p)] = -1
		}
	}
	fails(t, "another device's port", n.id(mad.SpaceTCP).Bind(netip.AddrPortFrom(serverAddr, firstEphemeral), BindOptions{}), syscall.EADDRINUSE)
	last := n.id(mad.SpaceTCP)
	n.must(last.Bind(netip.AddrPortFrom(serverAddr, 0), BindOptions{}))
	equal(t, "the last free port", last.Local().Port(), firstEphemeral+100)
	fails(t, "no free port", n.id(mad.SpaceTCP).Bind(netip.AddrPortFrom(serverAddr, 0), BindOptions{}), syscall.EADDRNOTAVAIL)
}

func TestMisuseIsRefusedAndChangesNothing(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	listener, id := server.listen(mad.SpaceTCP, 0), client.id(mad.SpaceTCP)
	_, badSpace := client.NewID(5)
	for what, err := range map[string]error{
		"port space":        badSpace,
		"long data":         dial(id, 0, dest, Params{PrivateData: make([]byte, 57)}),
		"UD over TCP":       dial(id, 0, dest, Params{Type: UD}),
		"odd MTU":           dial(id, 0, dest, Params{MTU: 1500}),
		"wide QPN":          dial(id, 0, dest, Params{QPN: 1 << 24}),
		"no address":        dial(id, 0, netip.AddrPort{}, Params{}),
		"other family":      dial(id, 0, netip.MustParseAddrPort("[::1]:1"), Params{}),
		"accept idle":       id.Accept(0, Params{}),
		"reject idle":       id.Reject(0, nil),
		"establish idle":    id.Establish(0),
		"disconnect idle":   id.Disconnect(0),
		"connect listening": dial(listener, 0, dest, Params{}),
		"bind twice":        listener.Bind(netip.AddrPortFrom(serverAddr, 1), BindOptions{}),
	} {
		fails(t, what, err, syscall.EINVAL)
	}
	client.must(dial(id, 0, dest, Params{PrivateData: make([]byte, 56)}))
	net.run(0)
	passive := server.expect(Request).ID
	fails(t, "long accept", passive.Accept(0, Params{PrivateData: make([]byte, 197)}), syscall.EINVAL)
	fails(t, "long reject", passive.Reject(0, make([]byte, 149)), syscall.EINVAL)
	server.must(passive.Accept(0, Params{PrivateData: make([]byte, 196)}))
}

func TestALostRejectionIsRepeatedWithItsData(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	server.listen(mad.SpaceTCP, 0)
	client.connect(Params{})
	net.run(0)
	net.drop = is[*mad.REJ]
	server.must(server.expect(Request).ID.Reject(0, []byte("no")))
	net.drop = nil
	net.run(time.Minute)
	e := client.expect(Rejected)
	equal(t, "reason", e.Reason, 28)
	equal(t, "data", string(e.PrivateData), padded("no", 148))
	fails(t, "cause", e.Err, syscall.ECONNREFUSED)
	server.expect()
	server.expectEmpty()
}

func TestUnacceptableRequestsGetTheirReason(t *testing.T) {
	for reason, spoil := range map[mad.Reason]func(*mad.REQ){
		8:  func(r *mad.REQ) { r.Service++ },
		9:  func(r *mad.REQ) { r.Transport = 3 },
		12: func(r *mad.REQ) { r.LocalGID = mad.GID(otherAddr) },
		5:  func(r *mad.REQ) { r.Private[0] = 1 },
		26: func(r *mad.REQ) { r.MTU = 4096 },
	} {
		_, _, server := newNetwork(t, 1)
		server.mtu = 2048
		server.listen(mad.SpaceTCP, 0)
		req := linuxREQ(7, 17)
		spoil(req)
		server.inject(clientAddr, req)
		want := mad.REJ{IDs: mad.IDs{Remote: 7}, Reason: reason}
		if reason == 26 {
			want.MTU = 2048
		}
		equal(t, "answer", *sentOne[*mad.REJ](server), want)
		equal(t, "transaction", server.lastTID, 0x1234)
		equal(t, "refusals", server.counters.Get(stats.CMRefused), 1)
		server.expectEmpty()
	}
}

func TestTheActiveSideLowersItsMTU(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	client.handler, server.handler, server.mtu = client.cooperate, server.cooperate, 1024
	server.listen(mad.SpaceTCP, 0)
	active := client.connect(Params{})
	first := sentOne[*mad.REQ](client)
	net.run(0)
	server.inject(clientAddr, first)
	net.run(0)
	client.expect(Reply)
	equal(t, "MTUs", [2]int{active.Path().MTU, server.expect(Request, Established).ID.Path().MTU}, [2]int{1024, 1024})
}

func TestMTURejectionsWithoutAHintEndAtTheSmallest(t *testing.T) {
	_, client, _ := newNetwork(t, 1)
	client.connect(Params{})
	for mtu := 4096; mtu >= 256; mtu /= 2 {
		req := sentOne[*mad.REQ](client)
		equal(t, "MTU", req.MTU, mtu)
		client.inject(serverAddr, &mad.REJ{IDs: mad.IDs{Remote: req.LocalID}, Reason: mad.ReasonInvalidMTU})
	}
	equal(t, "reason", client.expect(Rejected).Reason, 26)
}

func TestASilentPeerIsUnreachable(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	server.paused = true
	client.connect(Params{})
	net.run(7 * time.Second)
	client.expect()
	net.run(time.Second)
	client.expectCause(Unreachable, syscall.ETIMEDOUT)
}

func TestMRAsKeepASlowHandshakeAlive(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	server.listen(mad.SpaceTCP, 0)
	active := client.connect(Params{})
	net.run(time.Minute)
	server.must(server.expect(Request).ID.Accept(net.now, Params{}))
	net.run(time.Minute)
	client.expect(Reply)
	client.must(active.Establish(net.now))
	net.run(0)
	server.expect(Established)
}

func TestMRAsAreHonouredOnlySoLong(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	server.listen(mad.SpaceTCP, 0)
	client.connect(Params{})
	net.run(maxAnswerTimeout + time.Second)
	client.expectCause(Unreachable, syscall.ETIMEDOUT)
	equal(t, "reason", server.expect(Request, Rejected).Reason, mad.ReasonTimeout)
}

func TestALostRTUIsMadeUpFor(t *testing.T) {
	for _, how := range []string{"repeated REP", "data", "DREQ", "never"} {
		net, client, server := newNetwork(t, 1)
		client.handler, server.handler, net.drop = client.cooperate, server.cooperate, is[*mad.RTU]
		server.listen(mad.SpaceTCP, 0)
		active := client.connect(Params{})
		net.run(0)
		passive := server.expect(Request).ID
		switch how {
		case "repeated REP":
			net.drop = nil
			net.run(firstRetry)
			server.expect(Established)
		case "data":
			passive.Notify(0)
			passive.Notify(0)
			server.expect(Established)
		case "DREQ":
			active.Close(0)
			net.run(0)
			server.expect(Established, Disconnected)
		case "never":
			net.run(8 * time.Second)
			server.expectCause(Unreachable, syscall.ETIMEDOUT)
			client.expect(Reply, Rejected)
		}
	}
}

func TestHalfOpenRequestsAreBounded(t *testing.T) {
	for backlog, want := range map[int]int{3: 3, 1 << 20: MaxHalfOpen} {
		_, _, server := newNetwork(t, 1)
		server.listen(mad.SpaceTCP, backlog)
		for i := range uint32(want + 1) {
			server.inject(clientAddr, linuxREQ(i+1, wire.QPN(i)))
		}
		equal(t, "requests", len(server.events), want)
		equal(t, "reason", sentOne[*mad.REJ](server).Reason, mad.ReasonNoResources)
		server.events[0].ID.Close(0)
		server.inject(clientAddr, linuxREQ(1<<20, 1<<20))
		equal(t, "requests after one left", len(server.events), want+1)
	}
}

func TestUDLookup(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	lookUp := func() *ID {
		id := client.id(mad.SpaceUDP)
		client.must(dial(id, net.now, dest, Params{PrivateData: []byte("who")}))
		net.run(time.Second)
		return id
	}
	lookUp()
	equal(t, "status", client.expect(Unreachable).Status, 1)

	server.listen(mad.SpaceUDP, 0)
	lookUp()
	server.expect(Request).ID.Close(net.now)
	net.run(0)
	equal(t, "status", client.expect(Unreachable).Status, 2)

	active := lookUp()
	request := server.expect(Request)
	equal(t, "request data", string(request.PrivateData), padded("who", 180))
	net.drop = is[*mad.SIDRREP]
	server.must(request.ID.Accept(net.now, Params{QPN: 33, PrivateData: []byte("me")}))
	net.drop = nil
	net.run(time.Minute)
	equal(t, "reply data", string(client.expect(Established).PrivateData), padded("me", 136))
	equal(t, "QPN and Q_Key", [2]uint32{uint32(active.Path().RemoteQPN), active.Path().QKey}, [2]uint32{33, 0x01234567})
	server.expect()
	server.expectEmpty()
}
