package nvmf

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/must"
)

func TestABadRequestToConnectIsRejectedWithItsReason(t *testing.T) {
	r := newRig(t, offloaded).serve()
	for asked, want := range map[nvme.CMRequest]nvme.CMStatus{
		{RecordFormat: 1, ReceiveEntries: 32, SendEntries0: 31}:          nvme.CMInvalidFormat,
		{QueueID: maxIOQueues + 1, ReceiveEntries: 32, SendEntries0: 31}: nvme.CMInvalidQueueID,
		{ReceiveEntries: 32}:                                                nvme.CMInvalidSendSize,
		{ReceiveEntries: 32, SendEntries0: adminEntries}:                    nvme.CMInvalidSendSize,
		{QueueID: 1, ReceiveEntries: 32, SendEntries0: maxEntries}:          nvme.CMInvalidSendSize,
		{SendEntries0: 31}:                                                  nvme.CMInvalidReceiveSize,
		{QueueID: 1, ReceiveEntries: 32, SendEntries0: 31, ControllerID: 9}: nvme.CMInvalidControllerID,
	} {
		_, err := r.dialRaw(asked)
		rejected, ok := errors.AsType[*rdma.RejectedError](err)
		if !ok {
			t.Fatalf("%+v: %v", asked, err)
		}
		if got, _ := nvme.Decode[nvme.CMReject](rejected.PrivateData); got.Status != want {
			t.Errorf("%+v: got %v, want %v", asked, got.Status, want)
		}
	}
}

func TestABadConnectNamesItsField(t *testing.T) {
	r := newRig(t, offloaded).serve()
	_, controller := r.admin(0)
	q, good := r.dial(1, controller), nvme.Connect{QueueID: 1, Entries: 32}
	q.want("a read before CONNECT", nvme.IO{Blocks: 1}.Command(nvme.OpRead, 1), 512, nvme.CommandSequence)
	r.dial(0, 0).want("a property before CONNECT", nvme.GetProperty(nvme.PropertyCAP), 0, nvme.CommandSequence)
	for field, change := range map[uint64]func(*nvme.Connect, *nvme.ConnectData){
		nvme.BadQueueID:      func(c *nvme.Connect, _ *nvme.ConnectData) { c.QueueID = 2 },
		nvme.BadQueueSize:    func(c *nvme.Connect, _ *nvme.ConnectData) { c.Entries = 33 },
		nvme.BadHostID:       func(_ *nvme.Connect, d *nvme.ConnectData) { d.HostID[0]++ },
		nvme.BadControllerID: func(_ *nvme.Connect, d *nvme.ConnectData) { d.ControllerID++ },
		nvme.BadSubsystemNQN: func(_ *nvme.Connect, d *nvme.ConnectData) { d.Subsystem[8]++ },
		nvme.BadHostNQN:      func(_ *nvme.Connect, d *nvme.ConnectData) { d.Host[8]++ },
	} {
		asked, data := good, connectData(controller)
		change(&asked, &data)
		if got := q.wantConnect("a bad field", asked, data, nvme.ConnectInvalidParameter); got != field {
			t.Errorf("field %#x was reported as %#x", field, got)
		}
	}
	q.wantConnect("another format", nvme.Connect{RecordFormat: 1, QueueID: 1, Entries: 32}, connectData(controller), nvme.ConnectBadFormat)
	q.want("short data", good.Command(), 512, nvme.InvalidSGLLength)
	q.wantConnect("a good one", good, connectData(controller), nvme.Success)
	q.wantConnect("a second one", good, connectData(controller), nvme.CommandSequence)
	r.dial(1, controller).wantConnect("a queue twice", good, connectData(controller), nvme.CommandSequence)
}

func TestABadIOCommandGetsTheSameStatusInEachMode(t *testing.T) {
	inEachMode(t, func(t *testing.T, r *rig) {
		_, other := r.serve().connect(HostOptions{Reconnect: -1})
		_, controller := r.admin(0)
		q, read := r.ioQueue(controller), nvme.IO{Blocks: 1}.Command(nvme.OpRead, 1)
		q.want("a good read", read, 512, nvme.Success)
		if offloads := r.device.Counters()["offloaded_reads"]; (offloads == 0) != (r.mode == software) {
			t.Errorf("%d reads were offloaded", offloads)
		}
		q.want("no such namespace", nvme.IO{Blocks: 1}.Command(nvme.OpRead, 2), 512, nvme.InvalidNamespace)
		q.want("past the end", nvme.IO{LBA: 1<<64 - 1, Blocks: 2}.Command(nvme.OpWrite, 1), 1024, nvme.LBAOutOfRange)
		q.want("a wrong length", read, 1024, nvme.InvalidSGLLength)
		q.want("above MDTS", nvme.IO{Blocks: maxTransfer/512 + 1}.Command(nvme.OpRead, 1), maxTransfer+512, nvme.InvalidField)
		read.Data.Type = 0x30
		q.wantAsIs("an unknown SGL", read, nvme.InvalidSGLType)
		read.Opcode = nvme.OpWrite
		read.Data = nvme.InCapsuleSGL(8, 512)
		q.wantAsIs("data past the capsule", read, nvme.InvalidSGLOffset)
		if unknown := q.keyed(nvme.NewCommand(0x7C, 1), 0); r.mode != offloadOnly {
			q.wantAsIs("an unknown opcode", unknown, nvme.InvalidOpcode)
		} else if q.send(nvme.Bytes(&unknown)) == nil {
			t.Error("an offload-only device took an unknown opcode")
		}
		must.Do(other.Sync())
	})
}

func TestSoftwareInvalidatesTheHostsKey(t *testing.T) {
	q, _ := newRig(t, software).serve().admin(0)
	key := must.Get(q.conn.QP().PD().NewFastKey(rdma.FastKeyOptions{MaxPages: 2}))
	defer key.Close()
	must.Do(key.Map(0x1000, q.data[:4096]))
	register, _, remote := key.Register(rdma.LocalWrite|rdma.RemoteWrite, rdma.SameOrdering)
	must.Do(q.conn.Do(q.context(), register))
	identify := nvme.Identify(nvme.CNSController, 0)
	identify.Data = nvme.KeyedSGL(remote.Address, 4096, remote.Key, true)
	must.Do(q.send(nvme.Bytes(&identify)))
	if got := must.Get(q.conn.Receive(q.context(), q.region.Buffer(q.in))); got.Invalidated != remote.Key || !bytes.Contains(q.data[:4096], []byte(testNQN)) {
		t.Errorf("got %+v", got)
	}
}

func TestFeaturesAndLogs(t *testing.T) {
	r := newRig(t, offloaded).serve()
	q, controller := r.admin(0)
	if got := q.want("asking for queues", nvme.SetFeature(nvme.FeatureQueues, nvme.QueueCounts(1000)), 0, nvme.Success); nvme.QueuePairs(uint32(got)) != maxIOQueues {
		t.Errorf("granted %#x", got)
	}
	q.want("setting the keep-alive", nvme.SetFeature(nvme.FeatureKeepAlive, 99_950), 0, nvme.Success)
	if got := q.want("the keep-alive", nvme.GetFeature(nvme.FeatureKeepAlive), 0, nvme.Success); got != 100_000 {
		t.Errorf("the keep-alive is %d ms", got)
	}
	r.ioQueue(controller).want("a write", nvme.IO{Blocks: 1}.Command(nvme.OpWrite, 1), 512, nvme.Success)
	q.want("queues after one exists", nvme.SetFeature(nvme.FeatureQueues, 0), 0, nvme.CommandSequence)
	q.want("turning the cache off", nvme.SetFeature(nvme.FeatureWriteCache, 0), 0, nvme.FeatureNotChangeable)
	q.want("an unknown feature", nvme.GetFeature(0x55), 0, nvme.InvalidField)
	q.want("an unknown property", nvme.GetProperty(0x100), 0, nvme.InvalidField)
	q.want("an unknown opcode", nvme.NewCommand(0xC0, 0), 0, nvme.InvalidOpcode)
	q.want("namespace 0", nvme.Identify(nvme.CNSNamespace, 0), 4096, nvme.InvalidNamespace)
	q.want("an offset past the log", nvme.GetLog{Page: nvme.LogSMART, Offset: 1024, Length: 4}.Command(0), 4, nvme.InvalidField)
	q.want("the discovery log", nvme.GetLog{Page: nvme.LogDiscovery, Length: 4}.Command(0), 4, nvme.InvalidLogPage)

	q.want("the error log", nvme.GetLog{Page: nvme.LogErrors, Length: 64}.Command(0), 64, nvme.Success)
	if newest, _ := nvme.Decode[nvme.ErrorEntry](q.data); newest.Count != 8 || nvme.Status(newest.StatusPhase>>1) != nvme.InvalidLogPage {
		t.Errorf("the newest error is %+v", newest)
	}
	q.want("the health log", nvme.GetLog{Page: nvme.LogSMART, Length: 512}.Command(nvme.AllNamespaces), 512, nvme.Success)
	if health, _ := nvme.Decode[nvme.SMARTLog](q.data); health.Writes.Low != 1 || health.UnitsWritten.Low != 1 || health.Reads.Low != 0 {
		t.Errorf("the health log is %+v", health)
	}
}

func TestAsynchronousEventsWaitAndCanBeAborted(t *testing.T) {
	r := newRig(t, offloadOnly).serve()
	q, controller := r.admin(0)
	q.want("asking for events", nvme.SetFeature(nvme.FeatureAsyncEvents, nvme.NotifyNamespaces), 0, nvme.Success)
	request := q.keyed(nvme.NewCommand(nvme.OpAsyncEvent, 0), 0)
	for request.ID = 1; request.ID <= maxAsyncEvents; request.ID++ {
		must.Do(q.send(nvme.Bytes(&request)))
	}
	q.wantAsIs("one too many", request, nvme.AsyncEventLimit)

	added := must.Get(r.target.AddNamespace(testNQN, r.image("second")))
	if got := must.Get(q.receive()); got.ID != 1 || got.Result != nvme.EventNamespacesChanged {
		t.Errorf("the event is %+v", got)
	}
	q.want("the list", nvme.GetLog{Page: nvme.LogChangedNamespaces, Length: 8}.Command(0), 8, nvme.Success)
	if added.ID != 2 || q.data[0] != 2 || q.data[4] != 0 {
		t.Errorf("added %+v, and the list starts % x", added, q.data[:8])
	}
	r.ioQueue(controller).want("a read of it", nvme.IO{Blocks: 1}.Command(nvme.OpRead, 2), 512, nvme.Success)

	must.Do(q.send(nvme.Bytes(new(q.keyed(nvme.Abort(0, 3), 0)))))
	if aborted, abort := must.Get(q.receive()), must.Get(q.receive()); aborted.ID != 3 || aborted.Status() != nvme.AbortRequested || abort.Result != 0 {
		t.Errorf("got %+v and %+v", aborted, abort)
	}
	if got := q.want("aborting nothing", nvme.Abort(0, 3), 0, nvme.Success); got != nvme.NotAborted {
		t.Errorf("the result is %d", got)
	}
}

func TestResetDropsTheIOQueuesAndShutdownFlushes(t *testing.T) {
	r := newRig(t, offloaded)
	held := r.serveHeld()
	q, controller := r.admin(0)
	status := func() uint64 { return q.want("the status", nvme.GetProperty(nvme.PropertyCSTS), 0, nvme.Success) }
	old := r.ioQueue(controller)
	q.want("the reset", nvme.SetProperty(nvme.PropertyCC, 0), 0, nvme.Success)
	old.wantEnded("a reset")
	q.want("Identify while disabled", nvme.Identify(nvme.CNSController, 0), 4096, nvme.CommandSequence)
	q.want("enabling", enable, 0, nvme.Success)
	r.ioQueue(controller).want("a read", nvme.IO{Blocks: 1}.Command(nvme.OpRead, 1), 512, nvme.Success)

	q.want("the shutdown", nvme.SetProperty(nvme.PropertyCC, nvme.CCEnable|nvme.CCStandardSizes|nvme.CCShutdownNormal), 0, nvme.Success)
	<-held.entered
	if status()&nvme.CSTSShutdown == nvme.CSTSShutdownComplete {
		t.Error("it completed before the sync")
	}
	close(held.results)
	eventually(t, "the shutdown", func() bool { return status() == nvme.CSTSReady|nvme.CSTSShutdownComplete })
}

func TestAControllerDiesWithoutKeepAlives(t *testing.T) {
	r := newRig(t, offloaded).serve()
	q, controller := r.admin(0)
	io := r.ioQueue(controller)
	q.want("a short timeout", nvme.SetFeature(nvme.FeatureKeepAlive, 500), 0, nvme.Success)
	q.wantEnded("its keep-alive")
	io.wantEnded("its controller")
}

func TestHostsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	r := newRig(t, offloaded).serve()
	before := runtime.NumGoroutine()
	// These are more CONNECTs than the SRQ has receives.
	for range sharedReceives/32 + 2 {
		host, n := r.connect(HostOptions{Queues: 32, QueueDepth: 1})
		must.Do(errors.Join(n.Sync(), host.Close()))
	}
	eventually(t, "the queues to end", func() bool { return r.target.connections.Load() == 0 && runtime.NumGoroutine() <= before })
}

// FuzzCapsule holds that any message gets a response or ends its connection, and harms no other host.
func FuzzCapsule(f *testing.F) {
	rigs := []*rig{newRig(f, offloaded).serve(), newRig(f, software).serve()}
	var others []*Namespace
	for _, r := range rigs {
		_, n := r.connect(HostOptions{Reconnect: -1})
		others = append(others, n)
	}
	for _, command := range []nvme.Command{
		nvme.Identify(nvme.CNSActiveNamespaces, 0), nvme.GetLog{Page: nvme.LogErrors, Length: 4096}.Command(0), nvme.Abort(0, 0), enable,
		nvme.SetFeature(nvme.FeatureQueues, 1), nvme.Connect{Entries: 32}.Command(), nvme.DeallocateRanges(1, 256), nvme.IO{Blocks: 8}.Command(nvme.OpWrite, 1),
	} {
		for where := range uint8(12) {
			pointers := []nvme.SGL{nvme.KeyedSGL(0, 4096, 0, false), nvme.InCapsuleSGL(0, 4096)}
			command.Data = pointers[where/6]
			f.Add(bytes.Clone(nvme.Bytes(&command)), uint16(where/6)*4096, where, where < 6)
		}
	}
	f.Fuzz(func(t *testing.T, capsule []byte, padding uint16, where uint8, goodKey bool) {
		r := rigs[where%2]
		r.t = t
		q, controller := r.admin(0)
		switch where / 2 % 3 {
		case 1:
			q = r.ioQueue(controller)
		case 2:
			q = r.dial(0, 0)
		}
		command, whole := nvme.Decode[nvme.Command](capsule)
		if whole && goodKey {
			command = q.keyed(command, min(int(command.Data.Length()), len(q.data)))
			capsule = append(nvme.Bytes(&command), capsule[64:]...)
		}
		if q.send(append(bytes.Clone(capsule), make([]byte, padding)...)) == nil && (len(capsule) == 0 || nvme.Opcode(capsule[0]) != nvme.OpAsyncEvent) {
			if _, err := q.receive(); errors.Is(err, context.DeadlineExceeded) {
				t.Fatal("neither a response nor an error")
			}
		}
		must.Get(others[where%2].ReadAt(make([]byte, 512), 0))
	})
}
