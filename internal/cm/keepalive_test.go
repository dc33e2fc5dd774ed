package cm

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

func TestASilentPeerIsLostWithinFiveSeconds(t *testing.T) {
	for when := time.Duration(0); when < 2*time.Second; when += 130 * time.Millisecond {
		net, client, server, _, _ := connected(t)
		net.run(when)
		server.paused = true
		net.run(3 * time.Second)
		client.expect()
		net.run(1100 * time.Millisecond)
		client.expectCause(Disconnected, ErrPeerSilent)
	}
}

func TestPresenceSettlesWhetherASilentPeerLives(t *testing.T) {
	net, client, server, _, _ := connected(t)
	server.paused, client.presence = true, link.Present
	net.run(time.Minute)
	client.expect()
	client.presence = link.Gone
	net.run(keepaliveInterval)
	client.expectCause(Disconnected, errPeerDied)
}

func TestASuccessorAnswersThatThePeerIsGone(t *testing.T) {
	net, client, server, _, _ := connected(t)
	server.paused, client.presence = true, link.Present
	net.add(serverAddr, 2)
	net.run(keepaliveInterval)
	client.expectCause(Disconnected, errPeerDied)
}

func TestAPausedPeerLearnsThatItWasGivenUp(t *testing.T) {
	net, _, server, _, _ := connected(t)
	server.paused = true
	net.run(time.Minute)
	server.paused = false
	net.run(0)
	server.expectCause(Disconnected, errPeerForgot)
}

func TestOurOwnPauseIsNotHeldAgainstThePeer(t *testing.T) {
	net, client, server, _, _ := connected(t)
	for range 5 {
		net.now += time.Hour
		net.run(time.Second)
	}
	client.expect()
	server.expect()
}

func TestLossDoesNotKillALivePeer(t *testing.T) {
	net, client, server, _, _ := connected(t)
	net.loss = 0.2
	net.run(time.Hour)
	client.expect()
	server.expect()
}

func TestProbesArePerDeviceAndRoutedToItsSlot(t *testing.T) {
	net, client, _, _, _ := connected(t)
	for qpn := range wire.QPN(100) {
		client.connect(Params{QPN: 100 + qpn})
	}
	net.run(0)
	client.sent = nil
	net.run(10 * time.Second)
	equal(t, "probes and answers", len(client.sent), 40)
	for _, message := range client.sent {
		equal(t, "slot", message.(*mad.Keepalive).Remote>>24, 2)
	}
}

func TestOtherStacksAreNeverProbed(t *testing.T) {
	_, _, server := newNetwork(t, 1)
	server.handler = server.cooperate
	server.listen(mad.SpaceTCP, 0)
	server.inject(clientAddr, linuxREQ(7, 17))
	server.inject(clientAddr, &mad.RTU{IDs: sentOne[*mad.REP](server).Swapped()})
	server.expect(Request, Established)
	_, due := server.Deadline()
	equal(t, "a deadline", due, false)
}

func TestACardKeepsAnIdleConnectionWhileItsPeerIsSilent(t *testing.T) {
	net, client, server, _, _ := connected(t)
	client.config.KeepIdleConnections = true
	server.paused = true
	net.run(time.Hour)
	client.expect()
	client.presence = link.Gone
	net.run(keepaliveInterval)
	client.expectCause(Disconnected, errPeerDied)
}

func TestAPeerThatLostPowerIsSilentAndNotGone(t *testing.T) {
	for _, cut := range []func(client, server *node){
		func(_, server *node) { server.AnnouncePowerCut() },
		func(client, _ *node) { client.PeersLostPower(serverAddr) },
	} {
		for _, isCard := range []bool{false, true} {
			net, client, server, _, _ := connected(t)
			client.config.KeepIdleConnections = isCard
			cut(client, server)
			server.paused = true
			client.presence = link.Gone
			net.run(3 * time.Second)
			client.expect()
			if isCard {
				net.add(serverAddr, 2) // The host has started again.
				net.run(time.Hour)
				client.expect()
			} else {
				net.run(2 * time.Second)
				client.expectCause(Disconnected, ErrPeerSilent)
			}
		}
	}
}
