package nvmf_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/softverbs/softverbs/nvmf"
	"github.com/softverbs/softverbs/rdma"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A target and a host, here on one device.
func Example() {
	directory, err := os.MkdirTemp("", "nvmf")
	check(err)
	defer os.RemoveAll(directory)
	device, err := rdma.Open(rdma.Options{UDPPort: 14791})
	check(err)
	defer device.Close()

	image := nvmf.Image{Path: filepath.Join(directory, "disk.img"), Size: 1 << 20}
	target, err := nvmf.NewTarget(device, nvmf.TargetOptions{Subsystems: []nvmf.Subsystem{{Namespaces: []nvmf.Image{image}}}})
	check(err)
	defer target.Close()

	host, err := nvmf.Connect(context.Background(), device, target.Addr().String(), nvmf.HostOptions{})
	check(err)
	defer host.Close()
	disk, err := host.Namespace(1)
	check(err)
	_, err = disk.WriteAt([]byte("hello"), 4096)
	check(err)
	check(disk.Sync())

	back := make([]byte, 5)
	_, err = disk.ReadAt(back, 4096)
	check(err)
	fmt.Println(string(back), device.Counters()["offloaded_flushes"])
	// Output: hello 1
}
