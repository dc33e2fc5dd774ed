package nvmflab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/lab"
)

const (
	makeFileSystem = "mkfs.ext4 -q -F $disk; mkdir -p " + mountPoint + "; mount $disk " + mountPoint + "\n"
	verifiedLoad   = "fio --name=load --ioengine=libaio --direct=1 --iodepth=16 --rw=randwrite --bsrange=4k-512k " +
		"--verify=crc32c --verify_fatal=1 --verify_state_save=0 --output-format=terse "
	checkFileSystem = "\numount " + mountPoint + "; fsck.ext4 -fn $disk"
)

func TestLinuxRunsExt4OnOurTarget(t *testing.T) {
	program := build(t)
	for _, mode := range []string{"--profile=default", "--no-offload", "--profile=offload-only"} {
		t.Run(mode, func(t *testing.T) {
			l := lab.Use(t)
			s := serve(t, program, filepath.Join(t.TempDir(), "disk.img"), "--size", "64M", mode)
			if found := l.Guest(fmt.Sprintf("nvme discover -t rdma -a %v -s 4420", lab.HostAddr)); !strings.Contains(found, nqn) || !strings.Contains(found, "roce-v2") {
				t.Fatalf("discovery gave:\n%s", found)
			}
			disk := connect(t, l, s.connectLine)
			l.Guest("disk=" + disk + "\n" + makeFileSystem + verifiedLoad + "--size=24m --end_fsync=1 --directory=" + mountPoint + checkFileSystem)

			// Linux leaves the two other commands alone unless they are advertised.
			limits := l.Guest("cd /sys/block/" + filepath.Base(disk) + "/queue; cat discard_max_bytes write_zeroes_max_bytes")
			if (strings.Join(strings.Fields(limits), " ") == "0 0") != (mode == "--profile=offload-only") {
				t.Errorf("the limits of discard and write zeroes are %q", limits)
			}
			for _, op := range []string{"reads", "writes"} {
				all, offloaded := s.metric("nvmf_"+op+"_total"), s.metric("offloaded_"+op+"_total")
				t.Logf("%d of %d %s were offloaded", offloaded, all, op)
				want := all
				if mode == "--no-offload" {
					want = 0
				}
				if all < 100 || offloaded != want {
					t.Errorf("want %d", want)
				}
			}
			if flushes := s.metric("offloaded_flushes_total"); (flushes == 0) != (mode == "--no-offload") {
				t.Errorf("%d flushes were offloaded", flushes)
			}
		})
	}
}

func TestLinuxAdministersOurTarget(t *testing.T) {
	program, image := build(t), filepath.Join(t.TempDir(), "disk.img")
	l := lab.Use(t)
	s := serve(t, program, image, "--size", "8M", "--block-size", "4096", "--metadata-size", "8", "--protection", "1")
	disk := connect(t, l, s.connectLine)
	output := l.Guest(`disk=` + disk + `; controller=/dev/$(basename $(dirname $(grep -l ` + nqn + ` /sys/class/nvme/*/subsysnqn)))
		for page in id-ctrl smart-log error-log fw-log effects-log; do nvme $page $controller >/dev/null; done
		head -c 1M /dev/urandom >/tmp/nvmflab.data
		dd if=/tmp/nvmflab.data of=$disk bs=1M oflag=direct status=none
		nvme reset $controller
		dd if=$disk bs=1M count=1 iflag=direct status=none | cmp - /tmp/nvmflab.data
		blkdiscard -f -o 4096 -l 4096 $disk; blkdiscard -f -z -o 8192 -l 4096 $disk
		dd if=$disk bs=4096 skip=1 count=2 iflag=direct status=none | cmp -n 8192 - /dev/zero
		rm /tmp/nvmflab.data; nvme id-ns $disk`)
	if !strings.Contains(output, "ms:8   lbads:12") {
		t.Errorf("Linux sees another format:\n%s", output)
	}
	file, _ := os.OpenFile(image, os.O_WRONLY, 0)
	defer file.Close()
	if _, err := file.WriteAt([]byte("damage"), 5*4104); err != nil {
		t.Fatal(err)
	}
	if output := l.Guest("! dd if=" + disk + " of=/dev/null bs=4096 skip=5 count=1 iflag=direct; dmesg | tail -5"); !strings.Contains(output, "sct 0x2 / sc 0x82") {
		t.Errorf("Linux saw no guard error:\n%s", output)
	}
}

// await returns once a condition holds.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestLinuxCarriesOnWhenOurTargetIsKilled(t *testing.T) {
	program, image := build(t), filepath.Join(t.TempDir(), "disk.img")
	l := lab.Use(t)
	s := serve(t, program, image, "--size", "128M")
	disk := connect(t, l, s.connectLine)
	wait := l.Start(l.GuestCommand("sh", "-ec", "disk="+disk+"\n"+makeFileSystem+verifiedLoad+"--size=64m --fsync=8 --directory="+mountPoint+checkFileSystem))
	await(t, "the load", func() bool { return s.metric("nvmf_written_bytes_total") > 12<<20 })
	s.kill()
	s = serve(t, program, image)
	if output, err := wait(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if written := s.metric("nvmf_written_bytes_total"); written < 1<<20 {
		t.Errorf("the second target got only %d bytes", written)
	}
	l.Guest("nvme disconnect -n " + nqn)
}

func TestFlushedAndFUAWritesSurviveAPowerCut(t *testing.T) {
	l, image := lab.Use(t), filepath.Join(t.TempDir(), "disk.img")
	powerOn := func() *target {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), volatileVariable+"="+image)
		return start(t, cmd)
	}
	s := powerOn()
	disk := connect(t, l, fmt.Sprintf("nvme connect -t rdma -a %v -s 4420 -n %s", lab.HostAddr, nqn))
	block := func(index int64) []byte {
		data := make([]byte, 4096)
		if file, err := os.Open(image); err == nil {
			_, _ = file.ReadAt(data, index*4096)
			_ = file.Close()
		}
		return data
	}
	write := "yes | dd of=" + disk + " bs=4096 count=1 iflag=fullblock oflag=direct status=none "
	l.Guest(write + "seek=0 conv=fsync; " + write + "seek=1")
	s.kill()
	if !bytes.HasPrefix(block(0), []byte("y\ny\n")) || block(1)[0] != 0 {
		t.Fatalf("the flushed block starts %q, and the unflushed one %q", block(0)[:4], block(1)[:4])
	}

	s = powerOn()
	wait := l.Start(l.GuestCommand("sh", "-ec", verifiedLoad+"--sync=dsync --rw=write --bsrange=4k-32k --offset=1m --size=24m --filename="+disk))
	await(t, "the load", func() bool { return !bytes.Equal(block(1024), make([]byte, 4096)) })
	s.kill()
	if !bytes.Equal(block(25<<8-16), make([]byte, 4096)) {
		t.Error("the load was over before the cut")
	}
	powerOn()
	if output, err := wait(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	l.Guest("nvme disconnect -n " + nqn)
}
