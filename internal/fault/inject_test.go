package fault

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

var ctx = context.Background()

// loop is a device with two QPs that are connected to each other, and a file.
type loop struct {
	*rdma.Device
	from, to *rdma.QP
	cq       *rdma.CQ
	memory   []byte
	region   *rdma.Region
	remote   rdma.Remote
}

func newLoop(t *testing.T, link string, memory []byte, instruments ...device.Instrument) *loop {
	l := &loop{memory: memory}
	l.Device = bridge.Wrap(must.Get(device.OpenShard(device.Config{UDPPort: local.UDPPort(t), Link: link, Instruments: instruments}))).(*rdma.Device)
	t.Cleanup(func() { must.Do(l.Close()) })
	pd := must.Get(l.NewPD())
	l.cq = must.Get(l.NewCQ(64))
	l.from, l.to = must.Get(pd.NewQP(rdma.QPOptions{SendCQ: l.cq, ReceiveCQ: l.cq})), must.Get(pd.NewQP(rdma.QPOptions{SendCQ: l.cq, ReceiveCQ: l.cq}))
	must.Do(errors.Join(l.from.Connect(rdma.Path{Addr: l.Addr(), QP: l.to.Number()}), l.to.Connect(rdma.Path{Addr: l.Addr(), QP: l.from.Number()})))
	l.region = must.Get(pd.Register(memory, rdma.LocalWrite|rdma.RemoteWrite|rdma.RemoteRead|rdma.FlushPersistent))
	l.remote = l.region.Remote()
	return l
}

func faulty(t *testing.T, link, spec string) *loop {
	return newLoop(t, link, local.MapFile(t, 2<<20), Inject(must.Get(ParseFaults(spec)), nil, func(error) {}))
}

func (l *loop) do(requests ...rdma.Request) error {
	requests[len(requests)-1] = requests[len(requests)-1].Signaled(1)
	must.Do(l.from.Post(requests...))
	return must.Get(l.cq.Wait(ctx)).Err()
}

func TestEachPacketFaultShowsAndIsSurvived(t *testing.T) {
	for spec, counter := range map[string]string{"loss=5%": "retransmits", "duplicate=5%": "duplicates", "reorder=5%": "out_of_sequence", "corrupt=5%": "dropped_icrc"} {
		for _, link := range []string{"udp", "shm", "tcp"} {
			l := faulty(t, link, spec+",seed=1")
			copy(l.memory, bytes.Repeat([]byte("0123456"), 1<<20/7))
			must.Do(l.do(rdma.Write(l.region.Slice(0, 1<<20), l.remote.At(1<<20))))
			if link != "udp" && counter == "dropped_icrc" {
				continue
			}
			if !bytes.Equal(l.memory[:1<<20], l.memory[1<<20:]) || l.Counters()[counter] == 0 {
				t.Errorf("%s on %s: wrong data, or no %s in %v", spec, link, counter, l.Counters())
			}
		}
	}
}

func TestDelayAppliesEachWay(t *testing.T) {
	l, start := faulty(t, "udp", "delay=20ms"), time.Now()
	if err := l.do(rdma.WriteInline(nil, l.remote)); err != nil || time.Since(start) < 40*time.Millisecond {
		t.Fatalf("a round trip took %v: %v", time.Since(start), err)
	}
}

func TestFailuresComeAtTheirOperation(t *testing.T) {
	// Each WRITE is two operations here: one started and one executed.
	for spec, c := range map[string]struct {
		third  error
		events []rdma.EventType
	}{
		"qp-fail=5":                {rdma.Flushed, []rdma.EventType{rdma.EventQPFatal}},
		"device-fail=5":            {rdma.Flushed, []rdma.EventType{rdma.EventDeviceFatal}},
		"port-down=5,port-up=50ms": {nil, []rdma.EventType{rdma.EventPortError, rdma.EventPortActive}},
	} {
		l := faulty(t, "udp", spec)
		write := rdma.WriteInline([]byte{1}, l.remote)
		must.Do(errors.Join(l.do(write), l.do(write)))
		if err := l.do(write); !errors.Is(err, c.third) {
			t.Errorf("%s: the third WRITE gave %v", spec, err)
		}
		for _, want := range c.events {
			if got := must.Get(l.NextEvent(ctx)).Type; got != want {
				t.Errorf("%s: got event %v, want %v", spec, got, want)
			}
		}
	}
}

func TestCheckFlushNamesWhatIsLeftUnflushed(t *testing.T) {
	for name, c := range map[string]struct {
		first, second bool
		want          string
	}{
		"both FLUSHes":    {true, true, ""},
		"no first FLUSH":  {false, true, "left bytes 64 to 69 .* at an ATOMIC WRITE"},
		"no second FLUSH": {true, false, "left bytes 0 to 8 .* at its disconnect"},
	} {
		var said []string
		l := newLoop(t, "udp", local.MapFile(t, 4096), Inject(Faults{}, func(cause error, _ bool) { said = append(said, cause.Error()) }, nil))
		must.Do(l.do(rdma.WriteInline([]byte("hello"), l.remote.At(64))))
		if c.first {
			must.Do(l.do(rdma.Flush(l.remote.Slice(64, 69), rdma.Persistent)))
		}
		must.Do(l.do(rdma.AtomicWrite(l.remote, 1)))
		if c.second {
			must.Do(l.do(rdma.FlushRegion(l.remote, rdma.Persistent)))
		}
		must.Do(errors.Join(l.to.Fail(), l.to.Close()))
		if want := min(len(c.want), 1); len(said) != want || want > 0 && !regexp.MustCompile(c.want).MatchString(said[0]) {
			t.Errorf("%s: it said %q", name, said)
		}
	}
}

func TestAPowerCutKeepsWhatWasFlushedAndTearsTheRest(t *testing.T) {
	const pathVariable, seedVariable, size = "SOFTVERBS_TEST_FILE", "SOFTVERBS_TEST_SEED", 4096
	if path := os.Getenv(pathVariable); path != "" {
		spec := must.Get(ParseFaults("power-cut=5,seed=" + os.Getenv(seedVariable)))
		l := newLoop(t, "udp", local.MapPath(t, path, size), Inject(spec, nil, func(error) {}))
		ones := must.Get(l.from.PD().Register(bytes.Repeat([]byte{1}, size), 0))
		must.Do(l.do(rdma.Write(ones.All(), l.remote), rdma.Flush(l.remote.Slice(0, size/2), rdma.Persistent)))
		must.Do(l.do(rdma.WriteInline(nil, l.remote)))
		return
	}
	torn := false
	for seed := 1; seed <= 3; seed++ {
		path := filepath.Join(local.DurableDir(t), "file")
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), pathVariable+"="+path, seedVariable+"="+strconv.Itoa(seed))
		if err := victim.Run(); err == nil || !strings.Contains(err.Error(), "killed") {
			t.Fatalf("the process ended with %v", err)
		}
		left := must.Get(os.ReadFile(path))
		kept := bytes.Count(left[size/2:], []byte{1})
		torn = torn || kept > 0 && kept < size/2
		if bytes.Count(left[:size/2], []byte{1}) != size/2 || kept%8 != 0 {
			t.Fatalf("seed %d lost flushed bytes, or tore a word", seed)
		}
	}
	if !torn {
		t.Fatal("no cut lost part of the unflushed bytes")
	}
}

// arrivals has two threads race to send unreliable WRITEs, each to a byte of its own, and returns the memory.
func arrivals(t *testing.T, link, seed string) []byte {
	const writes = 200
	l := faulty(t, link, "loss=30%,seed="+seed)
	var sending sync.WaitGroup
	for i := range 2 {
		cq := must.Get(l.NewCQ(1))
		options := rdma.QPOptions{Transport: rdma.UC, SendCQ: cq, ReceiveCQ: cq}
		from, to := must.Get(l.from.PD().NewQP(options)), must.Get(l.from.PD().NewQP(options))
		psn := rand.Uint32N(1 << 24)
		must.Do(from.Connect(rdma.Path{Addr: l.Addr(), QP: to.Number(), SendPSN: psn}))
		must.Do(to.Connect(rdma.Path{Addr: l.Addr(), QP: from.Number(), ReceivePSN: psn}))
		sending.Go(func() {
			for n := range writes {
				must.Do(from.Post(rdma.WriteInline([]byte{1}, l.remote.At(uint64(i*writes+n))).Signaled(1)))
				must.Get(cq.Wait(ctx))
			}
		})
	}
	sending.Wait()
	for counted := l.Counters(); counted["packets_received"]+counted["dropped_injected"] < 2*writes; counted = l.Counters() {
		time.Sleep(time.Millisecond)
	}
	must.Do(l.do(rdma.WriteInline(nil, l.remote))) // The counters can be ahead of the memory.
	return l.memory[:2*writes]
}

func TestASeedLosesTheSameWritesInEveryRunAndOnEveryLink(t *testing.T) {
	first := arrivals(t, "udp", "7")
	if arrived := bytes.Count(first, []byte{1}); arrived < 240 || arrived > 320 {
		t.Errorf("%d of 400 arrived at 30%% loss", arrived)
	}
	for _, link := range []string{"udp", "shm", "tcp"} {
		if !bytes.Equal(first, arrivals(t, link, "7")) {
			t.Errorf("the same seed lost other WRITEs on %s", link)
		}
	}
	if bytes.Equal(first, arrivals(t, "udp", "8")) {
		t.Error("another seed lost the same WRITEs")
	}
}
