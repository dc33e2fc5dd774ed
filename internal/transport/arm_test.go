package transport

import (
	"testing"

	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Programs take an event, arm and then poll. A second event for the same completion would send
// perftest on before its request is done.
func TestArmingRaisesNoSecondEventForACompletion(t *testing.T) {
	n, events := newNode(t, nodeOptions{profile: "cx7"}), 0
	n.cq.OnNotify = func() { events++ }
	complete := func(index int) {
		n.post(1, verbs.OpSend, 1)
		n.in(wire.Acknowledge, index, aeth(wire.Ack), nil)
	}
	n.cq.Arm(false)
	complete(0)
	n.cq.Arm(false)
	got := []int{events}
	complete(1)
	complete(2)
	n.cq.Arm(false)
	expect(t, "events after arming behind an old completion, and behind a new one", append(got, events), []int{1, 3})
}
