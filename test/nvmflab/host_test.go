package nvmflab

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
	"github.com/softverbs/softverbs/test/lab"
	"github.com/softverbs/softverbs/test/must"
)

const (
	guestImage = "/tmp/nvmflab.img"
	nvmet      = "port=/sys/kernel/config/nvmet/ports/77; subsystem=/sys/kernel/config/nvmet/subsystems/" + nqn + "\n"
)

func TestOurHostUsesLinuxsTarget(t *testing.T) {
	const size = 8 << 20
	l, ctx := lab.Use(t), t.Context()
	t.Cleanup(func() {
		l.Guest(nvmet + "rm -f $port/subsystems/*; rmdir $port $subsystem/namespaces/1 $subsystem; rm " + guestImage)
	})
	guestSum := func() string { return strings.Fields(l.Guest("sha256sum " + guestImage))[0] }
	l.Guest(nvmet + fmt.Sprintf(`grep -q configfs /proc/mounts || mount -t configfs none /sys/kernel/config
		head -c %d /dev/urandom >%s
		mkdir $port $subsystem $subsystem/namespaces/1; echo 1 >$subsystem/attr_allow_any_host
		cd $subsystem/namespaces/1; printf %[2]s >device_path; echo 1 >buffered_io; echo 1 >enable
		cd $port; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo %v >addr_traddr; echo 4420 >addr_trsvcid
		ln -s $subsystem subsystems/`, size, guestImage, lab.GuestAddr))

	device := must.Get(rdma.Open(rdma.Options{Addr: lab.HostAddr}))
	defer device.Close()
	host := must.Get(nvmf.Connect(ctx, device, lab.GuestAddr.String(), nvmf.HostOptions{}))
	defer host.Close()
	namespace := must.Get(host.Namespace(1))
	if c, n := host.Controller(), namespace.Info(); c.NQN != nqn || c.Model != "Linux" || n.Size() != size || n.UUID == "" {
		t.Fatalf("found %+v with %+v", c, n)
	}
	data := make([]byte, size)
	must.Get(namespace.ReadAt(data, 0))
	if fmt.Sprintf("%x", sha256.Sum256(data)) != guestSum() {
		t.Fatal("what was read isn't Linux's file")
	}

	// In a capsule, by RDMA READ, across blocks' edges, and in many commands.
	for _, part := range [][2]int{{0, 4096}, {8192, 65536}, {100_001, 7}, {1<<20 + 13, 5 << 20}} {
		changed := data[part[0]:][:part[1]]
		must.Get(rand.Read(changed))
		must.Get(namespace.WriteAt(changed, int64(part[0])))
	}
	// The host outlives the loss of its connection.
	l.Guest(nvmet + "rm $port/subsystems/*; ln -s $subsystem $port/subsystems/")
	blockSize := namespace.Info().BlockSize
	clear(data[30*blockSize:][:2*blockSize])
	if err := errors.Join(namespace.Run(ctx, []nvmf.IO{{Op: nvmf.Deallocate, LBA: 30, Blocks: 2}}, nil), namespace.Sync()); err != nil {
		t.Fatal(err)
	}
	back := make([]byte, size)
	must.Get(namespace.ReadAt(back, 0))
	if !bytes.Equal(back, data) || fmt.Sprintf("%x", sha256.Sum256(data)) != guestSum() {
		t.Error("Linux's file isn't what was written")
	}
	past := nvmf.IO{LBA: namespace.Info().Blocks + 1, Blocks: 1, Data: back[:blockSize]}
	// Linux's target gives this status for a file.
	if err := namespace.Run(ctx, []nvmf.IO{past}, nil); !errors.Is(err, nvmf.CapacityExceeded) {
		t.Errorf("a read past the end gave %v", err)
	}
}
