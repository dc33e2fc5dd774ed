//go:build cgo

package main

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/preload/reaper"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// openEndpoint returns an ID on a new device, whose lock the test then holds.
func openEndpoint(t *testing.T) *cmID {
	t.Helper()
	first, will = must.Get(device.OpenShard(device.Config{UDPPort: local.UDPPort(t), Link: "udp"})), new(reaper.Table)
	first.Lock()
	e := must.Get(newCMID(must.Get(first.CM.NewID(mad.SpaceTCP)), nil, nil))
	t.Cleanup(func() {
		err := destroy(e)
		first.Unlock()
		must.Do(errors.Join(err, first.Close()))
	})
	return e
}

func TestAbandonedRequestsDontPileUp(t *testing.T) {
	listener, addr := openEndpoint(t), device.Loopback
	must.Do(listener.id.Listen(0))
	req := mad.REQ{Service: mad.SpaceTCP.Service(listener.id.Local().Port()), MTU: wire.MinMTU, LocalGID: mad.GID(addr), RemoteGID: mad.GID(addr)}
	mad.IPHeader{Source: netip.AddrPortFrom(addr, 1), Dest: addr}.Put(req.Private[:])
	for range cm.MaxHalfOpen + 10 {
		req.LocalID++
		first.CM.Receive(first.Now(), addr, mad.Marshal(0, &req))
		first.CM.Receive(first.Now(), addr, mad.Marshal(0, &mad.REJ{IDs: mad.IDs{Local: req.LocalID}, Reason: mad.ReasonTimeout}))
	}
	if events, requests := len(listener.channel.events.events), len(connections)-1; events != cm.MaxHalfOpen || requests != events {
		t.Errorf("%d events and %d requests are kept, want %d of each", events, requests, cm.MaxHalfOpen)
	}
}

func TestOnlyAnUnansweredRequestIsRepeated(t *testing.T) {
	e := openEndpoint(t)
	id := e.id
	e.negotiated = true
	e.HandleCM(cm.Event{Kind: cm.Rejected, ID: id, Reason: mad.ReasonNoListener})
	if e.id != id {
		t.Fatal("the peer's REJ started a new connection")
	}
	if event := must.Get(e.channel.events.pop()); event.kind != cmEventKinds[cm.Rejected] || mad.Reason(event.status) != mad.ReasonNoListener {
		t.Errorf("got event %d with status %d", event.kind, event.status)
	}
}
