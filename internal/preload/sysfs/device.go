package sysfs

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strings"
)

const (
	deviceClass = "infiniband"
	verbsClass  = "infiniband_verbs"
)

// Device is what the files say.
type Device struct {
	Name, VerbsName, Firmware, Profile, Interface string
	Vendor, PortCapabilities                      uint32
	GUID                                          uint64
	Up                                            bool
	GIDs                                          []GID
}

// GID is an entry of the GID table. The address of an empty one is invalid.
type GID struct {
	Addr      netip.Addr
	Interface string
	RoCEv1    bool
}

func (g GID) typeName() string {
	if g.RoCEv1 {
		return "IB/RoCE v1"
	}
	return "RoCE v2"
}

// devicePath is where Linux puts a device that is on no bus.
func devicePath(name string) string { return "sys/devices/virtual/" + deviceClass + "/" + name }

func describe(devices []Device) tree {
	t := tree{
		files: map[string]string{"sys/class/" + verbsClass + "/abi_version": "6"},
		// UCX wants character devices that it may read and write.
		links: map[string]string{"dev/infiniband/rdma_cm": os.DevNull},
	}
	for _, d := range devices {
		t.addDevice(deviceClass, d.Name, d.files())
		t.addDevice(verbsClass, d.VerbsName, map[string]string{"ibdev": d.Name, "abi_version": "1", "dev": "1:3"})
		t.links["dev/infiniband/"+d.VerbsName] = os.DevNull
		// Programs go from a card's bus device to its other faces, so a directory stands in for that.
		bus := devicePath(d.Name) + "/device/"
		t.links[bus+verbsClass+"/"+d.VerbsName] = "../../../../" + verbsClass + "/" + d.VerbsName
		t.links["sys/devices/virtual/"+verbsClass+"/"+d.VerbsName+"/device"] = "../../" + deviceClass + "/" + d.Name + "/device"
		t.links[bus+"net/"+d.Interface] = "/sys/class/net/" + d.Interface
	}
	return t
}

func (t tree) addDevice(class, name string, files map[string]string) {
	home := "devices/virtual/" + class + "/" + name
	t.links["sys/class/"+class+"/"+name] = "../../" + home
	t.links["sys/"+home+"/subsystem"] = "../../../../class/" + class
	for file, text := range files {
		t.files["sys/"+home+"/"+file] = text
	}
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
	files := map[string]string{
		"node_type": "1: CA", "node_desc": "softverbs", "node_guid": guid, "sys_image_guid": guid, "fw_ver": d.Firmware,
		"hca_type": "softverbs", "hw_rev": "0", "board_id": d.Profile, "parent": d.Interface, "uevent": "NAME=" + d.Name,
		"device/vendor": fmt.Sprintf("%#x", d.Vendor), "device/device": "0x0001", "device/numa_node": "-1",

		"ports/1/state": "4: ACTIVE", "ports/1/phys_state": "5: LinkUp", "ports/1/link_layer": "Ethernet",
		"ports/1/rate": "100 Gb/sec (4X EDR)", "ports/1/cap_mask": fmt.Sprintf("0x%08x", d.PortCapabilities),
		"ports/1/lid": "0x0", "ports/1/lid_mask_count": "0", "ports/1/sm_lid": "0x0", "ports/1/sm_sl": "0", "ports/1/pkeys/0": "0xffff",
	}
	if !d.Up {
		files["ports/1/state"] = "1: DOWN"
		files["ports/1/phys_state"] = "3: Disabled"
	}
	for i, entry := range d.GIDs {
		var gid [16]byte
		if entry.Addr.IsValid() {
			gid = entry.Addr.As16()
			files[fmt.Sprint("ports/1/gid_attrs/types/", i)] = entry.typeName()
			files[fmt.Sprint("ports/1/gid_attrs/ndevs/", i)] = entry.Interface
		}
		files[fmt.Sprint("ports/1/gids/", i)] = colons(gid[:])
	}
	maps.Copy(files, counterFiles(nil))
	return files
}
