package pcap

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/bridge"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/local"
	"github.com/softverbs/softverbs/test/must"
)

// captureAWriteAndARead runs them on a QP that is connected to itself.
func captureAWriteAndARead(t *testing.T, link, path string, writeLength int) {
	record := func(parts *device.Parts) (attach func(*device.Shard), err error) {
		parts.Link, err = Capture(parts.Link, path, func(cause error) { t.Error(cause) })
		return nil, err
	}
	config := device.Config{Link: link, UDPPort: local.UDPPort(t), Instruments: []device.Instrument{record}}
	d := bridge.Wrap(must.Get(device.OpenShard(config))).(*rdma.Device)
	pd, cq := must.Get(d.NewPD()), must.Get(d.NewCQ(4))
	qp := must.Get(pd.NewQP(rdma.QPOptions{SendCQ: cq, ReceiveCQ: cq}))
	must.Do(qp.Connect(rdma.Path{Addr: d.Addr(), QP: qp.Number()}))
	region := must.Get(pd.Register(make([]byte, writeLength), rdma.LocalWrite|rdma.RemoteWrite|rdma.RemoteRead))
	must.Do(qp.Post(rdma.Write(region.All(), region.Remote()), rdma.Read(region.Slice(0, 3), region.Remote()).Signaled(1)))
	must.Do(must.Get(cq.Wait(context.Background())).Err())
	must.Do(d.Close())
}

func TestTsharkOpensACaptureOfEitherLink(t *testing.T) {
	if _, err := exec.LookPath("tshark"); err != nil {
		t.Skip("tshark is not installed")
	}
	path := filepath.Join(t.TempDir(), "both.pcap")
	for _, link := range []string{"udp", "shm"} {
		captureAWriteAndARead(t, link, path, 5001)
	}
	output := must.Get(exec.Command("tshark", "-r", path, "-o", "ip.check_checksum:TRUE", "-T", "fields", "-e", "infiniband.bth.opcode",
		"-Y", "!_ws.malformed && ip.checksum.status == 1").Output())
	// Each packet shows as sent and as received. UDP cuts the WRITE in two; shared memory doesn't.
	// Whether the WRITE gets an ACK of its own depends on how the packets are batched.
	opcodes := strings.ReplaceAll(strings.Join(strings.Fields(string(output)), " "), " 17", "")
	if opcodes != "6 8 12 6 8 12 16 16 10 12 10 12 16 16" {
		t.Fatalf("tshark saw opcodes %s", opcodes)
	}
}

func TestALongWriteOverTCPIsCapturedAsPacketsThatIPCouldCarry(t *testing.T) {
	const fileHeaderSize, recordHeaderSize, writeLength = 24, 16, 200 << 10
	path := filepath.Join(t.TempDir(), "tcp.pcap")
	captureAWriteAndARead(t, "tcp", path, writeLength)
	records := must.Get(os.ReadFile(path))[fileHeaderSize:]
	if len(records) < 2*writeLength {
		t.Fatalf("%d bytes can't hold the WRITE as sent and as received", len(records))
	}
	for len(records) > 0 {
		length := le.Uint32(records[8:])
		if length >= 1<<16 {
			t.Fatalf("a packet has %d bytes", length)
		}
		records = records[recordHeaderSize+length:]
	}
}

func TestACaptureNeverDamagesAnotherFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	must.Do(os.WriteFile(path, []byte("mine"), 0o600))
	if _, err := openCapture(path); err == nil || string(must.Get(os.ReadFile(path))) != "mine" {
		t.Fatalf("got %v", err)
	}
}
