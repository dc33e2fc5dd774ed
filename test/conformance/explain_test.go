package conformance

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

func TestEachMistakeIsExplained(t *testing.T) {
	connected := func(mistake func(a, b *side) rdma.Request) func(a, b *side) {
		return func(a, b *side) {
			connect(a.qp, b.qp, rdma.Path{Tuning: rdma.Tuning{RNRRetries: 1}})
			a.do(mistake(a, b))
		}
	}
	misconnected := func(spoil func(ours, theirs *rdma.Path)) func(a, b *side) {
		return func(a, b *side) {
			ours, theirs := rdma.Path{Addr: b.Addr(), QP: b.qp.Number()}, rdma.Path{Addr: a.Addr(), QP: a.qp.Number()}
			spoil(&ours, &theirs)
			must.Do(a.qp.Connect(ours))
			must.Do(b.qp.Connect(theirs))
			a.do(rdma.Write(a.region.All(), b.remote))
		}
	}
	for want, mistake := range map[string]func(a, b *side){
		"lacks RemoteRead: add that right": connected(func(a, b *side) rdma.Request {
			return rdma.Read(a.region.All(), must.Get(b.pd.Register(b.memory, lw|rdma.RemoteWrite)).Remote())
		}),
		"lacks LocalWrite: add that right": connected(func(a, b *side) rdma.Request {
			return rdma.Read(must.Get(a.pd.Register(a.memory, 0)).All(), b.remote)
		}),
		"by 24 bytes: it covers 16384 bytes":  connected(func(a, b *side) rdma.Request { return rdma.Write(a.region.All(), b.remote.At(24)) }),
		"no receive is posted; post receives": connected(func(*side, *side) rdma.Request { return rdma.SendInline(nil) }),
		"has no receive posted: post one":     connected(func(*side, *side) rdma.Request { return rdma.SendInline(nil) }),
		"the receive holds 10: post larger": connected(func(a, b *side) rdma.Request {
			must.Do(b.qp.PostReceive(1, b.region.Slice(0, 10)))
			return rdma.Send(a.region.All())
		}),
		"is not a multiple of 8":                    connected(func(_, b *side) rdma.Request { return rdma.AtomicWrite(b.remote.At(1), 1) }),
		"MTU of 1024: both sides must set the same": misconnected(func(_, theirs *rdma.Path) { theirs.MTU = 1024 }),
		"MTU of 4096: both sides must set the same": misconnected(func(ours, _ *rdma.Path) { ours.MTU = 1024 }),
		"check the GID that each side was given":    misconnected(func(_, theirs *rdma.Path) { theirs.Addr = netip.MustParseAddr("192.0.2.9") }),
		"check the QP number that the peer was":     misconnected(func(ours, _ *rdma.Path) { ours.QP++ }),
		"at 192.0.2.9 did not answer":               misconnected(func(ours, _ *rdma.Path) { ours.Addr = netip.MustParseAddr("192.0.2.9") }),
		"check the PSN that each side was given":    misconnected(func(ours, _ *rdma.Path) { ours.SendPSN = 5000 }),
		"with 1 requests outstanding": func(a, b *side) {
			must.Do(a.qp.Connect(rdma.Path{Addr: b.Addr(), QP: b.qp.Number()}))
			must.Do(a.qp.Post(rdma.SendInline(nil)))
			a.Sleep(time.Millisecond)
			must.Do(a.qp.Fail())
		},
		"listen": func(a, _ *side) { _, _ = a.device.Dial(ctx, "192.0.2.2:9", rdma.ConnOptions{}) },
	} {
		t.Run(want, func(t *testing.T) {
			simulate(t, func(f *rdmatest.Fabric) {
				var said strings.Builder
				options := sideOptions{host: rdmatest.HostOptions{Explain: func(cause error) { said.WriteString(cause.Error() + "\n") }}}
				mistake(newSide(t, f, options), newSide(t, f, options))
				if !strings.Contains(said.String(), want) {
					t.Fatalf("the explanations were:\n%.2000s", said.String())
				}
			})
		})
	}
}
