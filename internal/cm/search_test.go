package cm

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func TestAMissingListenerRejectsAfterAQuarterSecond(t *testing.T) {
	for _, presence := range []link.Presence{link.Unknown, link.Gone} {
		net, client, server := newNetwork(t, 1)
		client.presence = presence
		server.paused = presence == link.Gone
		client.connect(Params{})
		net.run(250 * time.Millisecond)
		client.expect()
		net.run(10 * time.Millisecond)
		e := client.expect(Rejected)
		equal(t, "reason", e.Reason, mad.ReasonNoListener)
		fails(t, "cause", e.Err, syscall.ECONNREFUSED)
	}
}

func TestARepeatedRequestKeepsItsBoundPortAndItsData(t *testing.T) {
	for _, space := range []mad.PortSpace{mad.SpaceTCP, mad.SpaceUDP} {
		net, client, server := newNetwork(t, 1)
		source, data := netip.AddrPortFrom(clientAddr, 5000), []byte("hello")
		id := client.id(space)
		client.must(id.Bind(source, BindOptions{}))
		client.must(dial(id, 0, dest, Params{PrivateData: data}))
		clear(data)
		net.run(100 * time.Millisecond)
		fails(t, "binding the port meanwhile", client.id(space).Bind(source, BindOptions{}), syscall.EADDRINUSE)
		server.listen(space, 0)
		net.run(100 * time.Millisecond)
		request := server.expect(Request)
		equal(t, "source", request.ID.Remote(), source)
		equal(t, "data", string(request.PrivateData[:5]), "hello")
	}
}

func TestTheSearchTriesOtherWaysThatLeadToADevice(t *testing.T) {
	for presence, want := range map[link.Presence]EventKind{link.Present: Reply, link.Unknown: Rejected} {
		net, client, server := newNetwork(t, 1)
		client.presence = presence
		server.handler = server.cooperate
		server.listen(mad.SpaceTCP, 0)
		id := client.id(mad.SpaceTCP)
		client.must(id.Resolve(Route{clientAddr, serverAddr, []Way{{clientAddr, clientAddr}, {clientAddr, serverAddr}}}, port))
		client.must(id.Connect(0, Params{}))
		net.run(time.Second)
		client.expect(want)
	}
}

func TestOnlyAnUnansweredRequestIsRepeated(t *testing.T) {
	_, client, _, active, _ := connected(t)
	client.inject(serverAddr, &mad.REJ{IDs: active.ids.Swapped(), Reason: mad.ReasonNoListener})
	equal(t, "reason", client.expect(Rejected).Reason, mad.ReasonNoListener)
	equal(t, "messages", len(client.sent), 0)
}

func TestAbandonedRequestsCountUntilTheApplicationHasSeenThem(t *testing.T) {
	net, _, server := newNetwork(t, 1)
	server.listen(mad.SpaceTCP, 0)
	requests := func() (ids []*ID) {
		for _, e := range server.events {
			if e.Kind == Request {
				ids = append(ids, e.ID)
			}
		}
		return ids
	}
	for i := range uint32(MaxHalfOpen + 10) {
		server.inject(clientAddr, linuxREQ(i+1, 17))
		server.inject(clientAddr, &mad.REJ{IDs: mad.IDs{Local: i + 1}, Reason: mad.ReasonTimeout, GUID: linuxGUID})
	}
	net.run(time.Minute)
	equal(t, "requests", len(requests()), MaxHalfOpen)
	for _, id := range requests() {
		id.Close(net.now)
	}
	server.expectEmpty()
}

func TestALateCopyOfARefusedRequestMissesANewListener(t *testing.T) {
	net, client, server := newNetwork(t, 1)
	client.connect(Params{QPN: 100})
	first := net.flights[0]
	net.run(firstSearchPause / 2)
	server.listen(mad.SpaceTCP, 8)
	server.Receive(net.now, first.from, first.to, first.datagram)
	server.expect()
	net.run(firstSearchPause)
	server.expect(Request)
	client.expect()
}
