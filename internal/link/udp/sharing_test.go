package udp

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/stats"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

func wantInUse(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, unix.EADDRINUSE) && !errors.Is(err, unix.EADDRNOTAVAIL) {
		t.Fatalf("got %v, want an errno that says the port is in use", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q doesn't say %q", err, word)
		}
	}
}

func TestProcessesThatStartAtOnceEachGetTheirPackets(t *testing.T) {
	port := freePort(t)
	members := make([]*process, 64)
	for i := range members {
		members[i] = spawn(t, loopback, port)
	}
	client := open(t, Config{Addresses: at(loopback2), Port: port})
	for _, member := range members {
		member.ready(t)
	}
	for len(members) > 0 {
		for _, member := range members {
			client.ping(t, member, header(member.qpn(), wire.PSN(client.qpn()), 0))
			client.ping(t, member, cmPacket(wire.PSN(client.qpn()), attributeREQ, 0, 0, uint64(member.slot)))
		}
		for _, member := range members[:(len(members)+1)/2] {
			member.kill()
		}
		members = members[(len(members)+1)/2:]
	}
}

func TestEverySlotWorksAndANewOwnerSeesNoStalePackets(t *testing.T) {
	var limit unix.Rlimit
	must.Do(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Cur < 11*reuseport.Slots {
		t.Skipf("%d descriptors are too few for every slot in one process", limit.Cur)
	}
	config := Config{Addresses: at(loopback), Port: freePort(t)}
	members := make([]*peer, reuseport.Slots)
	for i := range members {
		members[i] = open(t, config)
	}
	_, err := Open(config)
	wantInUse(t, err, "254", "127.0.0.2")

	first, stale := members[0], members[1].qpn()
	burst(t, first, members[1].route(), 30, 8)
	must.Do(members[1].Close())
	first.send(t, loopback, header(stale, 0, 0))
	members[1] = open(t, config)
	if members[1].qpn() != stale {
		t.Fatalf("took QP %#x, not the free %#x", members[1].qpn(), stale)
	}
	for _, member := range members {
		first.send(t, loopback, header(member.qpn(), 99, 0))
		if got := member.await(t, 1, 0); len(got) != 1 || got[0].Data.BTH().PSN() != 99 {
			t.Fatalf("slot %d got %+v", member.Info().Slot, got)
		}
	}
}

func TestJoiningRacesWithTheLastMemberLeaving(t *testing.T) {
	config := Config{Addresses: at(loopback), Port: freePort(t)}
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			for round := range 60 {
				l, err := Open(config)
				if err != nil {
					t.Error(err)
					return
				}
				p := &peer{Link: l}
				err = l.Send(p.route(), header(p.qpn(), 0, 0), nil)
				l.Flush()
				for start := time.Now(); len(p.packets) == 0 && time.Since(start) < patience; {
					p.step(time.Second)
				}
				if err = errors.Join(err, l.Close()); err != nil || len(p.packets) == 0 {
					t.Errorf("round %d: %d packets, %v", round, len(p.packets), err)
					return
				}
				time.Sleep(time.Duration(round%5) * time.Millisecond)
			}
		})
	}
	group.Wait()
}

func TestJoiningRacesWithTheLastMemberDying(t *testing.T) {
	port := freePort(t)
	for round := range 20 {
		dying := spawn(t, loopback, port)
		time.Sleep(time.Duration(round) * 500 * time.Microsecond) // also while it builds the group
		must.Do(dying.Process.Kill())
		a := open(t, Config{Addresses: at(loopback), Port: port})
		dying.kill()
		a.send(t, loopback, header(a.qpn(), 0, 0))
		a.await(t, 1, 0)
		must.Do(a.Close())
	}
}

func TestStoppedAndKilledMembersHarmNobody(t *testing.T) {
	port := freePort(t)
	founder := spawn(t, loopback, port).ready(t)
	other := spawn(t, loopback, port).ready(t)
	founder.stop(t)
	a, far := open(t, Config{Addresses: at(loopback), Port: port}), open(t, Config{Addresses: at(loopback2), Port: port})
	expect := func(want link.Presence) {
		t.Helper()
		for _, observer := range []*peer{a, far} {
			if got := observer.Presence(loopback, founder.qpn()); got != want {
				t.Errorf("from %v, presence %d, want %d", observer.local(), got, want)
			}
		}
		for range 20 {
			far.ping(t, other, cmPacket(wire.PSN(far.qpn()), attributeREQ, 0, 0, uint64(other.slot)))
			far.ping(t, other, header(other.qpn(), wire.PSN(far.qpn()), 0))
		}
	}
	far.send(t, loopback, cmPacket(wire.PSN(far.qpn()), attributeREQ, 0, 0, uint64(founder.slot)))
	expect(link.Present)
	wantInUse(t, a.Claim(onPort(uint64(founder.slot))))

	must.Do(founder.Process.Signal(unix.SIGCONT))
	if got := far.await(t, 1, 0)[0].Data.BTH().PSN(); wire.QPN(got) != founder.qpn() {
		t.Errorf("QP %#x answered the request that waited", got)
	}
	founder.kill()
	expect(link.Gone)
	must.Do(a.Claim(onPort(uint64(founder.slot))))
}

func TestJoiningWhileEveryMemberIsStopped(t *testing.T) {
	port := freePort(t)
	only := spawn(t, loopback, port).ready(t)
	only.stop(t)
	process, err := unix.PidfdOpen(only.Process.Pid, 0)
	if err == nil {
		var input int
		input, err = unix.PidfdGetfd(process, 0, 0)
		fds.Close(process, input)
	}
	if err != nil { // the kernel forbids copying descriptors
		_, err := Open(Config{Addresses: at(loopback), Port: port})
		wantInUse(t, err, "stopped")
		return
	}
	a := open(t, Config{Addresses: at(loopback), Port: port})
	must.Do(only.Process.Signal(unix.SIGCONT))
	a.ping(t, only, header(only.qpn(), wire.PSN(a.qpn()), 0))
	only.kill()
	later := spawn(t, loopback, port).ready(t)
	a.ping(t, later, header(later.qpn(), wire.PSN(a.qpn()), 0))
}

func TestManagementPacketsReachTheirMember(t *testing.T) {
	eachFamily(t, func(t *testing.T, addr netip.Addr) {
		a, b := pair(t, Config{Addresses: at(addr)})
		const service = 0x0000000001061d2f
		for _, step := range [][2]*peer{{a, b}, {b, a}} {
			owner, other := step[0], step[1]
			must.Do(owner.Claim(onPort(service)))
			wantInUse(t, other.Claim(onPort(service)), "7471")
			other.Release(onPort(service))
			id, wrong := uint32(owner.Info().Slot)<<24|5, uint32(other.Info().Slot)<<24|5
			for attribute := uint16(0x10); attribute <= 0x1a; attribute++ {
				packet := cmPacket(0, attribute, wrong, id, 0)
				switch attribute {
				case 0x10, 0x17:
					packet = cmPacket(0, attribute, wrong, wrong, service)
				case 0x18:
					packet = cmPacket(0, attribute, id, wrong, 0)
				}
				for range 10 {
					must.Do(other.Send(&link.Route{Addr: addr, TrafficClass: 0x28, HopLimit: 3}, packet[:20], [][]byte{packet[20:]}))
				}
				other.Flush()
				for _, got := range owner.await(t, 10, 0) {
					if !bytes.Equal(got.Data, packet) || got.Source != addr || got.Dest != addr || got.TrafficClass != 0x28 || got.HopLimit != 3 {
						t.Fatalf("attribute %#x: got %+v", attribute, got)
					}
				}
			}
			owner.Release(onPort(service))
		}

		// What is for nobody goes to somebody, once.
		vacant := uint32(1)
		for vacant == uint32(a.Info().Slot) || vacant == uint32(b.Info().Slot) {
			vacant++
		}
		orphans := [][]byte{cmPacket(0, 0x10, 0, 0, service), cmPacket(0, 0x15, 0, vacant<<24, 0), cmPacket(0, 0x12, 0, 0, 0), cmPacket(0, 0x10, 0, 0, 0)[:40], header(0xff0001, 0, 0)}
		for _, packet := range orphans {
			a.send(t, addr, packet)
		}
		for start := time.Now(); len(a.packets)+len(b.packets) < len(orphans) && time.Since(start) < patience; {
			a.step(time.Millisecond)
			b.step(time.Millisecond)
		}
		if got := len(a.packets) + len(b.packets); got != len(orphans) {
			t.Errorf("%d of %d arrived", got, len(orphans))
		}
	})
}

func TestPacketsThatGROJoinedAreForwarded(t *testing.T) {
	a, b := pair(t, Config{Addresses: at(loopback)})
	conn := outsider(t, netip.AddrPortFrom(loopback2, 0))
	var batch []byte
	for id, to := range []*peer{a, b, a} {
		batch = append(batch, sealed(conn, a.local(), header(to.qpn(), wire.PSN(id), 0), uint16(id))...)
	}
	a.deliver(&arrival{data: batch, segment: len(batch) / 3, from: netip.MustParseAddrPort(conn.LocalAddr().String())}, a.endpoints[0], a.local(), a)
	if got := b.await(t, 1, 0)[0]; got.Data.BTH().PSN() != 1 || got.Source != loopback2 || len(a.packets) != 2 {
		t.Errorf("forwarded %+v, kept %d", got, len(a.packets))
	}
}

func TestAFloodOfRequestsIsBoundedAndDataStillFlows(t *testing.T) {
	a := open(t, Config{Addresses: at(loopback), Port: freePort(t)})
	for start := time.Now(); a.counters.Get(stats.DroppedOverflow) == 0; time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatal("the queue never filled")
		}
		for range 100 {
			a.send(t, loopback, cmPacket(0, attributeREQ, 0, 0, 1))
		}
	}
	a.send(t, loopback, header(a.qpn(), 0, 0))
	for requests := 0; ; {
		got := a.await(t, 1, 0)
		if got[len(got)-1].Data.BTH().DestQP() == a.qpn() {
			break
		}
		requests += len(got)
		if requests >= maxPending {
			t.Fatal("data waited behind the whole flood")
		}
	}
}

func TestPresenceAtOtherAddresses(t *testing.T) {
	port := freePort(t)
	a, b := open(t, Config{Addresses: at(loopback), Port: port}), open(t, Config{Addresses: at(loopback2), Port: port})
	qpn := b.qpn()
	expect := func(addr netip.Addr, qpn wire.QPN, want link.Presence) {
		t.Helper()
		if got := a.Presence(addr, qpn); got != want {
			t.Errorf("%v, QP %#x: %d, want %d", addr, qpn, got, want)
		}
	}
	expect(loopback, a.qpn(), link.Present)
	expect(loopback2, qpn, link.Present)
	expect(loopback2, wire.ManagementQP, link.Present)
	must.Do(b.Close())
	expect(loopback2, qpn, link.Gone)
	expect(loopback2, wire.ManagementQP, link.Gone)
	outsider(t, netip.AddrPortFrom(loopback2, port))
	expect(loopback2, qpn, link.Unknown)
}

func TestPresenceOnAnotherHostIsUnknown(t *testing.T) {
	if !local.InNamespace(t, ethernet...) {
		return
	}
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_nonlocal_bind", []byte("1"), 0) // the harder case, where it is allowed
	a := open(t, Config{Addresses: at(loopback)})
	for addr, want := range map[string]link.Presence{"10.9.0.1": link.Gone, "10.9.0.2": link.Unknown, "10.8.0.2": link.Unknown, "fd09::2": link.Unknown} {
		if got := a.Presence(netip.MustParseAddr(addr), 0x050007); got != want {
			t.Errorf("%s: %d, want %d", addr, got, want)
		}
	}
}

func TestAPortThatAnotherProgramHoldsNamesTheWaysOut(t *testing.T) {
	port := freePort(t)
	outsider(t, netip.AddrPortFrom(loopback, port))
	_, err := Open(Config{Addresses: at(loopback), Port: port})
	wantInUse(t, err, "127.0.0.2", "--udp-port", "rdma_rxe")
}

func TestDescriptorsAreFewReportedAndClosedOnExec(t *testing.T) {
	config := Config{Addresses: at(loopback), Port: freePort(t)}
	must.Do(open(t, config).Close()) // Go's poller now has its own
	list := func() map[int]bool {
		entries, err := os.ReadDir("/proc/self/fd")
		must.Do(err)
		found := map[int]bool{}
		for _, entry := range entries {
			if _, err := os.Readlink("/proc/thread-self/fd/" + entry.Name()); err == nil {
				fd, _ := strconv.Atoi(entry.Name())
				found[fd] = true
			}
		}
		return found
	}
	var mutex sync.Mutex
	before, reported := list(), map[int]bool{}
	report := func(fd int, open bool) {
		mutex.Lock()
		defer mutex.Unlock()
		if reported[fd] == open {
			t.Errorf("descriptor %d: open is %v twice", fd, open)
		}
		reported[fd] = open
	}
	adopt, disown := fds.Adopt, fds.Disown
	fds.Adopt = func(fd int) int {
		report(fd, true)
		return fd
	}
	fds.Disown = func(fd int) { report(fd, false) }
	t.Cleanup(func() {
		fds.Adopt = adopt
		fds.Disown = disown
	})

	a := open(t, config)
	must.Do(a.Join(netip.MustParseAddr("239.7.7.7")))
	for service := range uint64(1000) {
		must.Do(a.Claim(onPort(service)))
	}
	held := 0
	for fd := range list() {
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); !before[fd] {
			held++
			if !reported[fd] || flags&unix.FD_CLOEXEC == 0 {
				t.Errorf("descriptor %d: reported %v, flags %#x", fd, reported[fd], flags)
			}
		}
	}
	if held != 13 {
		t.Errorf("a link with one group holds %d descriptors", held)
	}
	must.Do(errors.Join(open(t, config).Close(), a.Close()))
	for fd := range list() {
		if !before[fd] {
			t.Errorf("descriptor %d leaked", fd)
		}
	}
	for fd, open := range reported {
		if open {
			t.Errorf("descriptor %d was not reported closed", fd)
		}
	}
}
