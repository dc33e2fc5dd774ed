package conformance

import (
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
)

// BenchmarkSend drives both ends from one thread, so its profile shows the code's own cost for one
// small message without any waiting.
func BenchmarkSend(b *testing.B) {
	for _, link := range []rdma.Link{rdma.LinkSHM, rdma.LinkUDP} {
		b.Run(string(link), func(b *testing.B) {
			var ends [2]side
			port := local.UDPPort(b)
			for i := range ends {
				s := &ends[i]
				s.device = must(rdma.Open(rdma.Options{Link: link, UDPPort: port}))
				defer s.device.Close()
				s.pd, s.sendCQ, s.receiveCQ = must(s.device.NewPD()), must(s.device.NewCQ(1)), must(s.device.NewCQ(1))
				s.qp, s.region = s.newQP(rdma.QPOptions{}), must(s.pd.Register(make([]byte, 8), rdma.LocalWrite))
			}
			connect(ends[0].qp, ends[1].qp, rdma.Path{})
			from, to, done := &ends[0], &ends[1], make([]rdma.Completion, 1)
			for b.Loop() {
				check(to.qp.PostReceive(1, to.region.All()))
				check(from.qp.Post(rdma.Send(from.region.All())))
				for must(to.receiveCQ.Poll(done)) == 0 {
					continue
				}
				from, to = to, from
			}
		})
	}
}
