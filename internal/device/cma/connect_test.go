package cma

import (
	"net/netip"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// losesRTUs is a link on which no confirmation leaves.
type losesRTUs struct{ link.Link }

func (l losesRTUs) Send(to *link.Route, header []byte, payload [][]byte) error {
	if to.QPN == wire.ManagementQP {
		_, message, _ := mad.Parse(payload[0])
		if _, isRTU := message.(*mad.RTU); isRTU {
			return nil
		}
	}
	return l.Link.Send(to, header, payload)
}

func TestTheFirstRequestEndsTheHandshakeOnAnyShard(t *testing.T) {
	for _, shards := range []int{1, 2} {
		dev := must.Get(device.Open(device.Config{UDPPort: local.UDPPort(t), Shards: shards, Instruments: []device.Instrument{
			func(parts *device.Parts) (func(*device.Shard), error) {
				parts.Link = losesRTUs{parts.Link}
				return nil, nil
			},
		}}))
		dev.Lock()
		first := dev.First()
		newQP := func() (qp *transport.QP) {
			cq, pd := must.Get(first.NIC.CreateCQ(4)), must.Get(first.NIC.Keys.NewPD())
			must.Do(dev.Place(nil, nil, func(shard *device.Shard) (err error) {
				qp, err = shard.NIC.CreateQP(transport.QPConfig{Kind: verbs.RC, PD: pd, SendCQ: cq, ReceiveCQ: cq, QPSizes: transport.QPSizes{SendDepth: 1}})
				return err
			}))
			return qp
		}
		// The second QP goes to the second shard, if there is one.
		active, passive := newQP(), newQP()
		events := make(chan Event, 8)
		next := func(want cm.EventKind) Event {
			dev.Unlock()
			defer dev.Lock()
			select {
			case event := <-events:
				if event.Kind != want {
					t.Fatalf("with %d shards, got %v, want %v", shards, event.Kind, want)
				}
				return event
			case <-time.After(30 * time.Second):
				t.Fatalf("with %d shards, no %v", shards, want)
				return Event{}
			}
		}
		record := func(event Event) { events <- event }

		listener, client := must.Get(New(Only(first), mad.SpaceTCP)), must.Get(New(Only(first), mad.SpaceTCP))
		listener.Handle(record)
		client.Handle(record)
		must.Do(listener.Listen())
		must.Do(client.Resolve(netip.Addr{}, listener.Local()))
		must.Do(client.Connect(cm.Params{QPN: active.Number(), RetryCount: 7}))
		server := next(cm.Request).Request
		server.Handle(record)
		must.Do(server.Accept(passive, cm.Params{QPN: passive.Number()}))
		next(cm.Reply)
		must.Do(client.Establish(active))
		must.Do(active.Post(&transport.WorkRequest{Op: verbs.OpWrite}, nil))
		next(cm.Established)
		dev.Unlock()
		must.Do(dev.Close())
	}
}
