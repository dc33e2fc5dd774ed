package cm

import (
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/wire/mad"
)

func TestADoomedHandshakeEndsAsAskedAndTheNextOneWorks(t *testing.T) {
	for _, outcome := range []EventKind{Rejected, Unreachable} {
		for _, atAccept := range []bool{false, true} {
			net, client, server := newNetwork(t, 1)
			client.handler = client.cooperate
			server.handler = server.cooperate
			server.listen(mad.SpaceTCP, 0)
			victim := client
			if atAccept {
				victim = server
			}
			victim.Doom = func(passive bool) EventKind {
				equal(t, "the side", passive, atAccept)
				victim.Doom = nil
				return outcome
			}
			client.connect(Params{QPN: 100})
			net.run(time.Minute)
			if atAccept {
				server.expect(Request, outcome)
				client.expect(Rejected)
			} else {
				server.expect()
				client.expect(outcome)
			}
			client.connect(Params{QPN: 101})
			net.run(time.Second)
			server.expect(Request, Established)
		}
	}
}
