package conformance

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/rdmatest"
	"github.com/softverbs/softverbs/test/must"
)

var mutations = flag.Int("mutations", 50_000, "how many mutated packets to send at a live connection")

// target is a live connection whose memory is partly granted, in the middle of other keys.
type target struct {
	*side
	peer     netip.Addr
	original []byte
	seeds    [][]byte
	used     int
}

// Only the second quarter may change: the first is registered for reading, the third in another
// domain, and the last not at all.
const quarter = 2048

func newTarget(t *testing.T, f *rdmatest.Fabric) *target {
	a, b := newPair(t, f, sideOptions{size: 4 * quarter, access: rdma.RemoteRead}, rdma.Path{})
	v := &target{side: b, peer: a.Addr(), original: slices.Clone(b.memory)}
	readable := must.Get(b.pd.RegisterAt(b.memory[:quarter], 0x10000, rdma.RemoteRead)).Remote()
	b.region = must.Get(b.pd.RegisterAt(b.memory[quarter:2*quarter], 0x10000+quarter, everything))
	foreign := must.Get(must.Get(b.device.NewPD()).RegisterAt(b.memory[2*quarter:3*quarter], 0x10000+2*quarter, everything)).Remote()
	add := func(opcode wire.Opcode, psn uint32, headers []byte, payload int) {
		v.seeds = append(v.seeds, slices.Concat(wire.BTHFields{Opcode: opcode, PSN: wire.PSN(psn)}.Append(nil), headers, make([]byte, payload)))
	}
	granted := b.region.Remote()
	for _, r := range []rdma.Remote{granted, granted, granted, granted.At(quarter - 512), granted.At(quarter - 8), readable, foreign} {
		reth := func(length uint32) []byte { return wire.AppendRETH(nil, r.Address, wire.Key(r.Key), length) }
		add(wire.WriteOnly, 0, reth(8), 8)
		add(wire.WriteFirst, 0, reth(512), 256)
		add(wire.WriteOnlyImmediate, 0, append(reth(256), 1, 2, 3, 4), 256)
		add(wire.ReadRequest, 0, reth(512), 0)
		add(wire.AtomicWrite, 0, reth(8), 8)
		add(wire.Flush, 0, append(wire.AppendFETH(nil, 3, 0), reth(8)...), 0)
		add(wire.FetchAdd, 0, wire.AppendAtomicETH(nil, r.Address, wire.Key(r.Key), 1, 0), 0)
		for _, opcode := range []wire.Opcode{wire.WriteMiddle, wire.WriteLast, wire.SendFirst, wire.SendLast, wire.SendOnly} {
			add(opcode, 0, nil, 256)
		}
	}
	aeth := wire.AppendAETH(nil, wire.Ack, 0)
	for psn := range uint32(5) {
		add(wire.ReadResponseFirst, psn, aeth, 256)
		add(wire.AtomicAcknowledge, psn, aeth, 8)
		add(wire.Acknowledge, psn, aeth, 0)
	}
	v.revive(rdma.RC)
	return v
}

// revive makes a new QP, with requests of its own outstanding so that responses matter too.
func (v *target) revive(kind rdma.Transport) {
	must.Do(v.qp.Close())
	for must.Get(v.sendCQ.Poll(make([]rdma.Completion, 16)))+must.Get(v.receiveCQ.Poll(make([]rdma.Completion, 16))) > 0 {
		continue
	}
	v.qp, v.used = v.newQP(rdma.QPOptions{Transport: kind}), 0
	for range 4 {
		must.Do(v.qp.PostReceive(1, v.region.Slice(quarter-600, quarter)))
	}
	if kind == rdma.UD {
		must.Do(v.qp.Start(0))
		return
	}
	must.Do(v.qp.Connect(rdma.Path{Addr: v.peer, QP: 5, Tuning: rdma.Tuning{MTU: 256}}))
	if end := v.region.Slice(quarter-512, quarter); kind == rdma.RC {
		must.Do(v.qp.Post(rdma.Read(end, rdma.Remote{}), rdma.FetchAdd(end.Slice(504, 512), rdma.Remote{}, 1), rdma.Send(end), rdma.Flush(rdma.Remote{}, 1)))
	}
}

// send gives the packet the QP's number, a valid ICRC and, if it is a request, a PSN relative to
// the expected one.
func (v *target) send(packet []byte) {
	if len(packet) >= wire.BTHSize {
		bth, e := wire.BTH(packet), bridge.Shard(v.device)
		fields := wire.BTHFields{DestQP: wire.QPN(v.qp.Number()), PSN: bth.PSN()}
		if bth.Opcode().Traits()&wire.IsResponse == 0 {
			e.Lock()
			fields.PSN += e.NIC.QP(wire.QPN(v.qp.Number())).Query().ReceivePSN
			e.Unlock()
		}
		header := fields.Append(nil)
		copy(packet[5:8], header[5:8])
		copy(packet[9:12], header[9:12])
	}
	bridge.Network(v.fabric).Inject(v.peer, v.Addr(), packet)
	v.Sleep(10 * time.Microsecond)
	v.used++
}

func (v *target) checkMemory() {
	expectBytes(v.t, "the memory before the granted range", v.memory[:quarter], v.original[:quarter])
	expectBytes(v.t, "the memory after it", v.memory[2*quarter:], v.original[2*quarter:])
}

func mutate(random *rand.Rand, packet []byte) []byte {
	packet = slices.Clone(packet)
	for i := wire.BTH(packet).Opcode().HeaderSize(); i < len(packet); i += 8 {
		packet[i] = byte(random.Uint32())
	}
	for range 1 + random.IntN(2) {
		switch at := random.IntN(min(len(packet), wire.MaxHeaderSize)); random.IntN(6) {
		case 0:
			packet[at] ^= 1 << random.IntN(8)
		case 1:
			packet[at] += oneOf[byte](random, 1, 8, 0xff, 0xf8)
		case 2:
			packet[at] = oneOf(random, 0, 0x7f, 0x80, 0xff, byte(random.Uint32()))
		case 3:
			packet = append(packet, make([]byte, 300)...)[:max(len(packet)+oneOf(random, -256, -4, -1, 1, 4, 256), 1)]
		case 4:
			packet[0] = packet[0]&0x1f | byte(oneOf(random, wire.RC, wire.UC, wire.UD))
		default:
			packet[len(packet)-1]++
		}
	}
	return packet
}

func TestMutatedPacketsChangeNothingOutsideTheirGrant(t *testing.T) {
	rdmatest.Run(t, rdmatest.Options{Seed: 1, TimeLimit: 1000 * time.Hour}, func(f *rdmatest.Fabric) {
		v, random, failures := newTarget(t, f), f.Rand(), 0
		for range *mutations {
			v.send(mutate(random, oneOf(random, v.seeds...)))
			if failed := v.qp.State() == rdma.Failed; failed || v.used > 30 {
				if failed {
					failures++
				}
				v.checkMemory()
				v.revive(oneOf(random, rdma.RC, rdma.RC, rdma.RC, rdma.RC, rdma.RC, rdma.UC, rdma.UD))
			}
		}
		v.checkMemory()
		if slices.Equal(v.memory, v.original) || failures < *mutations/20 || v.counter("syncs") == 0 {
			t.Fatalf("the packets did not get far: %d refusals, counters %v", failures, v.device.Counters())
		}
	})
}

// FuzzLiveConnection takes packets, each behind a byte that gives its length in fours.
func FuzzLiveConnection(f *testing.F) {
	rdmatest.Run(f, rdmatest.Options{Seed: 1}, func(fabric *rdmatest.Fabric) {
		for run := range slices.Chunk(newTarget(nil, fabric).seeds, 3) {
			var input []byte
			for _, packet := range run {
				input = append(append(input, byte(len(packet)/4)), packet...)
			}
			f.Add(uint8(0), input)
		}
	})
	f.Fuzz(func(t *testing.T, kind uint8, input []byte) {
		simulate(t, func(fabric *rdmatest.Fabric) {
			v := newTarget(t, fabric)
			v.revive(rdma.Transport(kind % 3))
			for len(input) > 0 {
				length := min(4*int(input[0]), len(input)-1)
				v.send(slices.Clone(input[1 : 1+length]))
				input = input[1+length:]
			}
			v.Sleep(time.Millisecond)
			v.checkMemory()
		})
	})
}
