// Package sysfs writes the files by which Linux describes an RDMA device, for the drop-in library
// to show in place of /sys/class/infiniband and /dev/infiniband. It knows nothing of the engine.
package sysfs

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/fnv"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Device is what the files say.
type Device struct {
	Name, VerbsName, Firmware, Interface string
	Vendor                               uint32
	GUID                                 uint64
	// GIDs is the GID table, in which an empty entry is invalid.
	GIDs []netip.Addr
}

// Present returns a directory that stands for the root. Processes whose devices look alike share
// one, in the user's own part of the temporary directory.
func Present(devices []Device) (root string, err error) {
	parent := filepath.Join(os.TempDir(), fmt.Sprintf("softverbs-%d", os.Geteuid()))
	if err := privateDirectory(parent); err != nil {
		return "", fmt.Errorf("can't show the device in /sys: %w; set TMPDIR to a directory that you can write", err)
	}
	files, names, hash := map[string]string{}, []string{"rdma_cm"}, fnv.New64a()
	for _, d := range devices {
		maps.Copy(files, d.files())
		names = append(names, d.VerbsName)
	}
	_, _ = fmt.Fprint(hash, files) // a hash takes all, and maps print in order
	root = filepath.Join(parent, fmt.Sprintf("device-%016x", hash.Sum64()))
	for name, text := range files {
		if err := ensure(parent, filepath.Join(root, name), text); err != nil {
			return "", fmt.Errorf("can't show the device in /sys: %w", err)
		}
	}
	// UCX wants character devices that it may read and write.
	nodes := filepath.Join(root, "dev/infiniband")
	_ = os.MkdirAll(nodes, 0o700) // the links will fail too
	for _, name := range names {
		if err := os.Symlink(os.DevNull, filepath.Join(nodes, name)); err != nil && !os.IsExist(err) {
			return "", fmt.Errorf("can't show the device in /dev: %w", err)
		}
	}
	return root, nil
}

func privateDirectory(path string) error {
	if err := os.Mkdir(path, 0o700); !os.IsExist(err) {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if status, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || int(status.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user's", path)
	}
	return nil
}

// ensure never shows part of a file to another process that is writing the same tree.
func ensure(scratch, path, text string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := filepath.Join(scratch, fmt.Sprintf("draft-%d", os.Getpid()))
	if err := os.WriteFile(draft, []byte(text+"\n"), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

func colons(bytes []byte) string {
	var groups []string
	for ; len(bytes) > 0; bytes = bytes[2:] {
		groups = append(groups, hex.EncodeToString(bytes[:2]))
	}
	return strings.Join(groups, ":")
}

func (d Device) files() map[string]string {
	guid := colons(binary.BigEndian.AppendUint64(nil, d.GUID))
	device := map[string]string{
		"node_type": "1: CA", "node_desc": "softverbs", "node_guid": guid, "sys_image_guid": guid, "fw_ver": d.Firmware,
		"device/vendor": fmt.Sprintf("%#x", d.Vendor), "device/device": "0x0001", "device/numa_node": "-1",
		"device/net/" + d.Interface + "/dev_port": "0",

		"ports/1/state": "4: ACTIVE", "ports/1/phys_state": "5: LinkUp", "ports/1/link_layer": "Ethernet",
		"ports/1/rate": "100 Gb/sec (4X EDR)", "ports/1/lid": "0x0", "ports/1/pkeys/0": "0xffff",
	}
	for i, addr := range d.GIDs {
		var gid [16]byte
		if addr.IsValid() {
			gid = addr.As16()
			device[fmt.Sprint("ports/1/gid_attrs/types/", i)] = "RoCE v2"
			device[fmt.Sprint("ports/1/gid_attrs/ndevs/", i)] = d.Interface
		}
		device[fmt.Sprint("ports/1/gids/", i)] = colons(gid[:])
	}
	files := map[string]string{
		"sys/class/infiniband_verbs/abi_version": "6", "sys/class/infiniband_verbs/" + d.VerbsName + "/ibdev": d.Name,
	}
	for name, text := range device {
		files["sys/class/infiniband/"+d.Name+"/"+name] = text
	}
	return files
}
