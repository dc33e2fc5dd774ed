package doctor

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/softverbs/softverbs/internal/wire"
)

const kernelDevices = "sys/class/infiniband"

// checkOtherDevices looks for the kernel's RDMA devices that would take our packets.
func checkOtherDevices(root fs.FS, udpPort uint16) (findings []Finding) {
	const check, otherPort = "clash", "give every peer another --udp-port"
	if udpPort != wire.UDPPort {
		return []Finding{fine(check, "cards and Soft-RoCE leave UDP port %d alone", udpPort)}
	}
	// The module holds the port only in some network namespaces, so the check of the port decides.
	if _, err := fs.Stat(root, "sys/module/rdma_rxe"); err == nil {
		findings = append(findings, Finding{check, Warning, "the rdma_rxe module is loaded, and may hold UDP port 4791 on every address", "modprobe -r rdma_rxe, or " + otherPort})
	}
	devices, _ := fs.ReadDir(root, kernelDevices) // Most machines lack the directory.
	for _, device := range devices {
		if interfaces := roceInterfaces(root, device.Name()); len(interfaces) > 0 {
			found := fmt.Sprintf("the RoCE device %s takes what arrives for UDP port 4791 on %s", device.Name(), strings.Join(interfaces, " and "))
			findings = append(findings, Finding{check, Warning, found, "name another interface with --addr, or " + otherPort})
		}
	}
	if len(findings) == 0 {
		return []Finding{fine(check, "the kernel has no RoCE device")}
	}
	return findings
}

// roceInterfaces returns the network interfaces in the GID tables of a device's RoCEv2 ports.
func roceInterfaces(root fs.FS, device string) (interfaces []string) {
	entries, _ := fs.Glob(root, path.Join(kernelDevices, device, "ports/*/gid_attrs/types/*")) // The pattern is valid.
	for _, entry := range entries {
		// Reading an empty entry fails.
		if gidType, _ := fs.ReadFile(root, entry); !strings.HasPrefix(string(gidType), "RoCE v2") {
			continue
		}
		contents, _ := fs.ReadFile(root, path.Join(entry, "../../ndevs", path.Base(entry)))
		if name := strings.TrimSpace(string(contents)); name != "" && !slices.Contains(interfaces, name) {
			interfaces = append(interfaces, name)
		}
	}
	return interfaces
}
