package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

type collector struct {
	payloads [][]byte
	drops    []error
}

func (c *collector) Dropped(_ netip.Addr, cause error) { c.drops = append(c.drops, cause) }

func (c *collector) Deliver(p *link.Packet) {
	if p.Data.Validate() == nil {
		c.payloads = append(c.payloads, slices.Clone(p.Payload()))
	}
}

func openUDP(t *testing.T, port uint16) *udp.Link {
	base, err := udp.Open(udp.Config{Addresses: link.Addresses{Host: must.Get(netdev.Read()), Bound: []netip.Addr{link.Loopback}}, Port: port})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = base.Close() })
	return base
}

func open(t *testing.T, port uint16, only bool) *Link {
	l, err := Over(openUDP(t, port), only, unixsock.Group{}, new(stats.Counters))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func header(payload int) []byte {
	return wire.BTHFields{Opcode: wire.SendOnly, Pad: uint8(wire.Padding(payload))}.Append(nil)
}

func send(from, to link.Link, payload []byte) error {
	defer from.Flush()
	info := to.Info()
	h := header(len(payload))
	h[5] = info.Slot
	return from.Send(&link.Route{Addr: info.Addr, QPN: wire.NewQPN(info.Slot, 0)}, h, [][]byte{payload})
}

// drain receives as the engine's thread does, until the link would let it sleep.
func drain(l link.Link) *collector {
	c := new(collector)
	for l.Receive(c) > 0 || !l.Park() {
		continue
	}
	return c
}

// awaitPayloads is for UDP, whose packets may arrive after their send has returned.
func awaitPayloads(l link.Link) (payloads [][]byte) {
	for start := time.Now(); len(payloads) == 0 && time.Since(start) < 5*time.Second; time.Sleep(time.Millisecond) {
		payloads = drain(l).payloads
	}
	return payloads
}

func readable(l link.Link) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(l.Info().FD), Events: unix.POLLIN}}, 0)
	return n > 0
}

func TestPacketsOfAnySizeCrossTheRingInOrder(t *testing.T) {
	port, random := local.UDPPort(t), rand.New(rand.NewPCG(1, 1))
	a, b := open(t, port, true), open(t, port, true)
	for round := range 20 {
		if round%2 == 1 {
			a.Unpark(false) // so that it asks for a doorbell only when it parks
		}
		var sent [][]byte
		for {
			payload := bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(1+maxPayload>>random.IntN(12)))
			if errors.Is(send(a, b, payload), link.ErrBusy) {
				break
			}
			sent = append(sent, payload)
		}
		if !drain(a).quiet() || readable(a) {
			t.Fatal("the blocked sender can't sleep")
		}
		if got := drain(b).payloads; !slices.EqualFunc(got, sent, bytes.Equal) {
			t.Fatalf("%d packets were sent, and %d others arrived", len(sent), len(got))
		}
		if !readable(a) {
			t.Fatal("the sender was not woken when there was room")
		}
	}
}

func TestAFullRingWakesASenderThatParkedBeforeIt(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	for _, parked := range []bool{true, false} {
		drain(a)
		if !parked {
			a.Unpark(false)
		}
		for send(a, b, make([]byte, maxPayload)) == nil {
			continue
		}
		drain(b)
		if readable(a) != parked {
			t.Errorf("the doorbell rang: %v, but the sender was parked: %v", !parked, parked)
		}
	}
}

func (c *collector) quiet() bool { return len(c.payloads)+len(c.drops) == 0 }

func TestASleeperIsWokenEvenIfAnotherPolls(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	for range 3 {
		drain(b)
		if readable(b) {
			t.Fatal("an idle link can't sleep")
		}
		_ = send(a, b, nil)
		for range 2 * socketPolls {
			b.Receive(new(collector))
		}
		_ = send(a, b, nil)
		if !readable(b) {
			t.Fatal("the doorbell was lost")
		}
	}
}

func TestOnlyABatchsFirstPacketLeavesBeforeTheFlush(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	for atFlush, early := range map[bool]int{false: 1, true: 0} {
		to := link.Route{Addr: b.Info().Addr, QPN: wire.NewQPN(b.Info().Slot, 0), AtFlush: atFlush}
		_ = a.Send(&to, header(0), nil)
		_ = a.Send(&to, header(0), nil)
		before := len(drain(b).payloads)
		a.Flush()
		if before != early || len(drain(b).payloads) != 2-early {
			t.Errorf("with AtFlush %v, %d packets left early", atFlush, before)
		}
	}
}

func TestWhatADeadPeerWroteStillArrives(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	_, _ = send(a, b, []byte("last words")), send(b, a, nil)
	_ = a.Close()
	if got := drain(b).payloads; len(got) != 1 || string(got[0]) != "last words" || len(b.sockets) != 0 {
		t.Fatalf("got %q, and %d sockets are left", got, len(b.sockets))
	}
}

func TestAScribblerBreaksOnlyItsOwnRing(t *testing.T) {
	port := local.UDPPort(t)
	scribbler, other, b := open(t, port, true), open(t, port, true), open(t, port, true)
	_, _ = send(scribbler, b, nil), send(other, b, nil)
	drain(b)
	w := scribbler.last
	copy(w.memory, bytes.Repeat([]byte{0xa5}, ringSize))
	w.at(w.position).stamp = w.position ^ w.salt
	_ = send(other, b, []byte("fine"))
	if c := drain(b); len(c.payloads) != 1 || len(c.drops) != 1 || !errors.Is(c.drops[0], errScribbled) {
		t.Fatalf("got %q and %v", c.payloads, c.drops)
	}
}

func TestAStoppedReaderHoldsConnectionsBackAndLosesDatagrams(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	for send(a, b, make([]byte, maxPayload)) == nil {
		continue
	}
	to := link.Route{Addr: b.Info().Addr, QPN: wire.NewQPN(b.Info().Slot, 0)}
	datagram := wire.AppendDETH(wire.BTHFields{Opcode: wire.UD | wire.SendOnly}.Append(nil), 1, 1)
	for a.Send(&to, datagram, [][]byte{make([]byte, maxPayload)}) != nil {
		time.Sleep(stallTimeout)
	}
	if err, c := send(a, b, make([]byte, maxPayload)), drain(a); !errors.Is(err, link.ErrBusy) || len(c.drops) != 1 {
		t.Fatalf("got %v and drops %v, want only the datagram lost", err, c.drops)
	}
}

func residentBytes(memory []byte) (resident int) {
	pages := make([]byte, (len(memory)+os.Getpagesize()-1)/os.Getpagesize())
	_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), uintptr(unsafe.Pointer(&pages[0])))
	return bytes.Count(pages, []byte{1}) * os.Getpagesize()
}

func TestMemoryFollowsTheTrafficAndNotThePeers(t *testing.T) {
	const peers = 64
	port := local.UDPPort(t)
	a := open(t, port, true)
	for range peers {
		b := open(t, port, true)
		for i := range 2 * capacity / maxRecord {
			payload := bytes.Repeat([]byte{byte(i)}, shortPayload)
			if i%100 == 0 {
				payload = bytes.Repeat([]byte{byte(i)}, maxPayload)
			}
			must.Do(send(a, b, payload))
			if got := drain(b).payloads; len(got) != 1 || !bytes.Equal(got[0], payload) {
				t.Fatalf("packet %d arrived as %d others", i, len(got))
			}
		}
	}
	resident := residentBytes(a.pool.mapped)
	for _, w := range a.writers {
		resident += residentBytes(w.memory)
	}
	if most := workingChunks*chunkSize + trimBytes + peers*4*os.Getpagesize(); resident > most || resident == 0 {
		t.Errorf("%d bytes are in memory, want at most %d", resident, most)
	}
}

func TestStoppedReadersLeaveThePoolToOthersAndLoseNothing(t *testing.T) {
	port := local.UDPPort(t)
	a, running := open(t, port, true), open(t, port, true)
	sent := map[*Link][][]byte{}
	for i := range 5 {
		stopped := open(t, port, true)
		for len(sent[stopped]) < maxHolds {
			payload := bytes.Repeat([]byte{byte(i), byte(len(sent[stopped]))}, maxPayload/2)
			if err := send(a, stopped, payload); errors.Is(err, link.ErrAllBusy) {
				time.Sleep(stallTimeout / 4)
				continue
			}
			sent[stopped] = append(sent[stopped], payload)
		}
	}
	for range 100 {
		must.Do(send(a, running, make([]byte, maxPayload)))
		drain(running)
	}
	for stopped, want := range sent {
		if !slices.EqualFunc(drain(stopped).payloads, want, bytes.Equal) {
			t.Fatal("what waited for a stopped reader has changed")
		}
		a.pool.reclaim(a.writerFor(&link.Route{Addr: link.Loopback, QPN: wire.NewQPN(stopped.Info().Slot, 0)}))
	}
	if resident := residentBytes(a.pool.mapped); resident > workingChunks*chunkSize {
		t.Errorf("the pool has kept %d bytes", resident)
	}
}

func TestAnExhaustedPoolWakesItsSender(t *testing.T) {
	port := local.UDPPort(t)
	a, b, c := open(t, port, true), open(t, port, true), open(t, port, true)
	for _, to := range []*Link{b, c} {
		for send(a, to, make([]byte, maxPayload)) == nil {
			continue
		}
	}
	drain(a)
	drain(b)
	if !readable(a) || send(a, c, make([]byte, maxPayload)) != nil {
		t.Fatal("the room that one reader made didn't reach the sender to another")
	}
}

func TestAPeerWithoutRingsIsReachedOverUDPUnlessForbidden(t *testing.T) {
	port := local.UDPPort(t)
	auto, only, plain := open(t, port, false), open(t, port, true), openUDP(t, port)
	_, _ = send(auto, plain, []byte("auto")), send(only, plain, []byte("only"))
	if got, drops := awaitPayloads(plain), drain(only).drops; len(got) != 1 || string(got[0]) != "auto" || len(drops) != 1 {
		t.Fatalf("got %q and drops %v", got, drops)
	}
}

func TestWhatATurnedDownRingLostIsResentOverUDPHoweverLate(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, false), open(t, port, false)
	must.Do(send(a, b, []byte("lost")))
	for listener := range b.listeners {
		b.closeSocket(must.Get(b.group.Accept(listener)))
	}
	drain(a)
	time.Sleep(lookAgain)
	must.Do(send(a, b, []byte("again")))
	if got := awaitPayloads(b); len(a.writers) != 0 || len(got) != 1 {
		t.Errorf("the sender has made %d more rings, and %d packets have arrived", len(a.writers), len(got))
	}
}

func TestAHeldAckFollowsTheRecordsAndOutlivesItsWriter(t *testing.T) {
	port := local.UDPPort(t)
	a, b := open(t, port, true), open(t, port, true)
	must.Do(send(a, b, []byte("data")))
	a.last.control.heldAck.Store(7<<32 | 9)
	must.Do(a.Close())
	if got := drain(b).payloads; len(got) != 2 || string(got[0]) != "data" || len(got[1]) != 0 {
		t.Errorf("got the payloads %q, and not the data and then an ACK", got)
	}
}

func TestAnUnsealedRingIsRefused(t *testing.T) {
	file, err := unix.MemfdCreate("ring", 0)
	if err != nil || unix.Ftruncate(file, ringSize) != nil {
		t.Fatal(err)
	}
	defer unix.Close(file)
	if _, err := mapRing(file); err == nil {
		t.Fatal("a ring that can shrink was mapped")
	}
}

// FuzzRing gives both ends a ring that their peer has filled with anything.
func FuzzRing(f *testing.F) {
	memory := make([]byte, ringSize)
	ringIn(memory).control.salt.Store(1)
	w := writer{ring: ringIn(memory), socket: -1, pool: must.Get(newPool())}
	defer w.pool.close()
	view := must.Get(mapPool(w.pool.file, unix.PROT_READ))
	defer view.unmap()
	for _, size := range []int{0, 5, shortPayload + 1} {
		_, _ = w.send(new(link.Route), header(size), [][]byte{make([]byte, size)})
	}
	f.Add(uint32(0), w.position, slices.Clone(w.data[:w.position]))
	f.Add(uint32(capacity/line-1), w.position, slices.Clone(w.data[:w.position]))
	clear(w.data[:])
	f.Fuzz(func(t *testing.T, startLine uint32, ahead uint64, records []byte) {
		start := uint64(startLine) * line
		r := reader{ring: ringIn(memory), pool: view, socket: -1, position: start, released: start}
		defer func() { view = r.pool }()
		room := r.data[start%capacity:][:min(4096, len(r.data)-int(start%capacity))/line*line]
		defer clear(room)
		copy(room, records)
		for offset := 0; offset < min(len(records), len(room)); offset += line {
			binary.NativeEndian.PutUint64(room[offset:], (start+uint64(offset))^r.salt)
		}
		if _, _, err := r.receive(new(collector)); err == nil && (r.position-start >= receiveBytes+maxRecord || len(records) > 0 && r.position == start) {
			t.Fatalf("the reader went from %d to %d with %d bytes written", start, r.position, len(records))
		}
		w := writer{ring: r.ring, socket: -1, position: start + capacity, published: start + capacity, read: start}
		w.control.read.Store(start + ahead)
		if w.hasRoom(line) && (ahead < line || ahead > capacity) {
			t.Fatalf("the writer believed a reader %d bytes on", ahead)
		}
	})
}
