package conformance

import (
	"testing"

	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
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
				s.device = must.Get(rdma.Open(rdma.Options{Link: link, UDPPort: port}))
				defer s.device.Close()
				s.pd, s.sendCQ, s.receiveCQ = must.Get(s.device.NewPD()), must.Get(s.device.NewCQ(1)), must.Get(s.device.NewCQ(1))
				s.qp, s.region = s.newQP(rdma.QPOptions{}), must.Get(s.pd.Register(make([]byte, 8), rdma.LocalWrite))
			}
			connect(ends[0].qp, ends[1].qp, rdma.Path{})
			from, to, done := &ends[0], &ends[1], make([]rdma.Completion, 1)
			for b.Loop() {
				must.Do(to.qp.PostReceive(1, to.region.All()))
				must.Do(from.qp.Post(rdma.Send(from.region.All())))
				for must.Get(to.receiveCQ.Poll(done)) == 0 {
					continue
				}
				from, to = to, from
			}
		})
	}
}
