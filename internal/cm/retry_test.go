package cm

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/wire/mad"
)

func TestAHandshakeWaitsForAStoppedPeerButNotForEver(t *testing.T) {
	for _, wait := range []func(client *node){
		func(client *node) { client.lagging = true },
		func(client *node) { client.config.PeerTimeout = maxAnswerTimeout },
	} {
		net, client, server := newNetwork(t, 1)
		server.listen(mad.SpaceTCP, 0)
		server.paused = true
		wait(client)
		client.connect(Params{QPN: 100})
		net.run(maxAnswerTimeout - time.Second)
		client.expect()
		net.run(2 * time.Second)
		client.expect(Unreachable)
	}
}

func TestThePeerTimeoutKeepsAnIdleConnection(t *testing.T) {
	net, client, server, _, _ := connected(t)
	client.config.PeerTimeout = time.Minute
	server.paused = true
	net.run(time.Minute)
	client.expect()
	net.run(2 * time.Second)
	client.expectCause(Disconnected, ErrPeerSilent)
}
