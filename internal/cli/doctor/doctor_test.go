package doctor

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/softverbs/softverbs/internal/sys/netdev"
)

func expect(t *testing.T, got Finding, status Status, found, fix string) {
	t.Helper()
	if got.Status != status || !strings.Contains(got.Found, found) || !strings.Contains(got.Fix, fix) || (got.Fix == "") != (status == OK) {
		t.Errorf("got %+v, want %s with %q and %q", got, status, found, fix)
	}
}

func TestOnlyTheKernelsRoCEDevicesClash(t *testing.T) {
	root := fstest.MapFS{"sys/module/rdma_rxe/refcnt": {}}
	for file, contents := range map[string]string{
		"mlx5_0/ports/1/gid_attrs/types/0": "IB/RoCE v1", "mlx5_0/ports/1/gid_attrs/ndevs/0": "eth1",
		"mlx5_0/ports/1/gid_attrs/types/1": "RoCE v2", "mlx5_0/ports/1/gid_attrs/ndevs/1": "eth1",
		"mlx5_0/ports/1/gid_attrs/types/3": "RoCE v2", "mlx5_0/ports/1/gid_attrs/ndevs/3": "eth1",
		"mlx5_1/ports/1/gid_attrs/types/0": "IB/RoCE v1",
	} {
		root[kernelDevices+"/"+file] = &fstest.MapFile{Data: []byte(contents + "\n")}
	}
	findings := checkOtherDevices(root, 4791)
	if len(findings) != 2 {
		t.Fatalf("got %+v", findings)
	}
	expect(t, findings[0], Warning, "rdma_rxe", "modprobe -r rdma_rxe")
	expect(t, findings[1], Warning, "mlx5_0 takes what arrives for UDP port 4791 on eth1", "--udp-port")
	expect(t, checkOtherDevices(root, 4792)[0], OK, "4792", "")
	expect(t, checkOtherDevices(fstest.MapFS{}, 4791)[0], OK, "no RoCE device", "")
}

func TestEachShortcomingComesWithItsFix(t *testing.T) {
	expect(t, checkProc(fstest.MapFS{}), Fault, "/proc", "mount -t proc")
	expect(t, judgeBuffers(212992, 4<<20), Warning, "208 KiB", "net.core.rmem_max=4194304")
	expect(t, judgeBuffers(4<<20, 4<<20), OK, "4.0 MiB", "")
	expect(t, checkInterface(&netdev.Interface{Name: "eth0", MTU: 1500, Up: true}), Warning, "1024 bytes", "eth0 mtu 9000")
	expect(t, checkInterface(&netdev.Interface{Name: "eth0", MTU: 9000, Up: true}), OK, "4096 bytes", "")
	expect(t, checkInterface(&netdev.Interface{Name: "eth0", MTU: 9000}), Fault, "down", "ip link set eth0 up")
}
