package cm

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/wire/mad"
)

func TestDisconnectEndsBothSidesAndThenTimewait(t *testing.T) {
	net, client, server, active, passive := connected(t)
	client.must(active.Disconnect(0))
	net.run(0)
	client.expectCause(Disconnected, errLocalDisconnect)
	server.expectCause(Disconnected, errPeerDisconnected)
	server.must(passive.Disconnect(0))
	net.run(timewaitPeriod)
	client.expect(TimewaitExit)
	server.expect(TimewaitExit)
	active.Close(net.now)
	client.expectEmpty()
	server.expectEmpty()
}

func TestSimultaneousDisconnectGivesOneEventEach(t *testing.T) {
	net, client, server, active, passive := connected(t)
	client.must(active.Disconnect(0))
	server.must(passive.Disconnect(0))
	net.run(time.Minute)
	client.expect(Disconnected, TimewaitExit)
	server.expect(Disconnected, TimewaitExit)
}

func TestAnUnansweredDREQTimesOut(t *testing.T) {
	net, client, _, active, _ := connected(t)
	net.drop = is[*mad.DREQ]
	client.must(active.Disconnect(0))
	net.run(8 * time.Second)
	client.expectCause(Disconnected, errNoDREP)
}

func TestTheDREQOutlivesClose(t *testing.T) {
	net, client, server, active, _ := connected(t)
	net.drop = is[*mad.DREQ]
	active.Close(0)
	net.run(time.Second)
	equal(t, "lingering", client.Lingering(), true)
	net.drop = nil
	net.run(time.Second)
	equal(t, "lingering", client.Lingering(), false)
	server.expectCause(Disconnected, errPeerDisconnected)
	client.expect()
}

func TestCloseDuringTheHandshakeRejects(t *testing.T) {
	for step, reason := range []mad.Reason{4, 28, 28, 28} {
		net, client, server := newNetwork(t, 1)
		server.listen(mad.SpaceTCP, 0)
		active := client.connect(Params{})
		net.run(0)
		passive := server.expect(Request).ID
		if step >= 2 {
			server.must(passive.Accept(0, Params{}))
			net.run(0)
			client.expect(Reply)
		}
		closer, other := active, server
		if step%2 == 1 {
			closer, other = passive, client
		}
		closer.Close(0)
		net.run(time.Minute)
		equal(t, "reason", other.expect(Rejected).Reason, reason)
		active.Close(net.now)
		passive.Close(net.now)
		client.expectEmpty()
		server.expectEmpty()
	}
}

func TestMessagesForUnknownConnectionsAreAnswered(t *testing.T) {
	_, _, n := newNetwork(t, 1)
	n.inject(clientAddr, &mad.DREQ{IDs: mad.IDs{Local: 1, Remote: 2}})
	equal(t, "DREP", sentOne[*mad.DREP](n).IDs, mad.IDs{Local: 2, Remote: 1})
	equal(t, "transaction", n.lastTID, 0x1234)
	n.inject(clientAddr, &mad.REP{IDs: mad.IDs{Local: 1, Remote: 2}})
	equal(t, "reason", sentOne[*mad.REJ](n).Reason, mad.ReasonInvalidCommID)
	n.expectEmpty()
}

func TestOnlyThePeerCanEndAConnection(t *testing.T) {
	_, client, server, active, passive := connected(t)
	_, to, dreq := active.PendingDREQ()
	equal(t, "address", to, serverAddr)
	server.Receive(0, otherAddr, server.addr, dreq)
	server.inject(otherAddr, &mad.REJ{IDs: active.ids, Reason: mad.ReasonTimeout, GUID: client.GUID()})
	server.inject(otherAddr, &mad.Keepalive{Kind: mad.KeepaliveGone, Asker: server.GUID(), Target: client.GUID()})
	server.inject(clientAddr, &mad.Keepalive{Kind: mad.KeepaliveGone, Asker: server.GUID(), Target: client.GUID()})
	server.inject(clientAddr, &mad.DREQ{IDs: active.ids, RemoteQPN: passive.Path().LocalQPN + 1})
	server.inject(clientAddr, &mad.DREQ{IDs: mad.IDs{Local: 1, Remote: active.ids.Remote}, RemoteQPN: passive.Path().LocalQPN})
	server.expect()
	server.Receive(0, clientAddr, server.addr, dreq)
	server.expectCause(Disconnected, errPeerDisconnected)
}

func TestAReusedQPNEndsTheStaleConnection(t *testing.T) {
	_, client, server, _, _ := connected(t)
	req := linuxREQ(1, 17)
	req.GUID = client.GUID()
	server.inject(clientAddr, req)
	server.expectCause(Disconnected, errStale)
	equal(t, "a DREQ is sent", is[*mad.DREQ](server.sent[0]), true)
	equal(t, "reason", server.sent[1].(*mad.REJ).Reason, 10)
	req.LocalID++
	server.inject(clientAddr, req)
	server.expect(Request)
}

func TestAReplyWithAReusedQPNIsStale(t *testing.T) {
	_, client, server, active, _ := connected(t)
	second := client.connect(Params{QPN: 18})
	client.inject(serverAddr, &mad.REP{IDs: mad.IDs{Local: 1, Remote: second.ids.Local}, GUID: server.GUID(), QPN: 17})
	equal(t, "disconnected", client.events[0].ID, active)
	equal(t, "failed", client.expect(Disconnected, ConnectError).ID, second)
	equal(t, "reason", client.sent[len(client.sent)-1].(*mad.REJ).Reason, 10)
}

func TestALateREQStartsNothing(t *testing.T) {
	net, client, server, active, _ := connected(t)
	req := linuxREQ(active.ids.Local, 17)
	req.GUID = client.GUID()
	server.inject(clientAddr, req)
	equal(t, "answers while established", len(server.sent), 0)
	active.Close(0)
	net.run(0)
	server.sent = nil
	server.inject(clientAddr, req)
	equal(t, "reason in timewait", sentOne[*mad.REJ](server).Reason, 10)
	server.expect(Disconnected)
}
