package doorbell

import "testing"

func TestOpenersOfAnAddressShareABellUntilTheLastCloses(t *testing.T) {
	ringer, listener, other := Open(8), Open(8), Open(12)
	rings := 0
	ringer.Ring()
	if !listener.Listen(func() { rings++ }) || ringer.Listen(func() {}) {
		t.Error("a bell takes exactly one listener")
	}
	ringer.Ring()
	other.Ring()
	listener.Unlisten()
	ringer.Ring()
	listener.SetBroken(true)
	if rings != 1 || !ringer.Broken() || other.Broken() {
		t.Errorf("%d rings", rings)
	}
	for _, bell := range []*Bell{ringer, listener, other} {
		bell.Close()
	}
	if len(registry.bells) != 0 {
		t.Error("closed bells remain")
	}
}
