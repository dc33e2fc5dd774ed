// Package doctor examines a machine for what would stop or slow a device, and says how to mend each
// fault. It changes nothing, and sends packets only to a peer that the user names.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/softverbs/softverbs/internal/device/settings"
	"github.com/softverbs/softverbs/internal/wire"
)

// Status says how much a finding matters.
type Status string

const (
	// OK needs no action.
	OK Status = "ok"
	// Warning means that devices work, but more slowly or without some feature.
	Warning Status = "warning"
	// Fault means that a device, or the connection to the peer, would fail.
	Fault Status = "fault"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Found  string `json:"found"`
	Fix    string `json:"fix,omitempty"`
}

func fine(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Found: fmt.Sprintf(format, args...)}
}

// Examine checks this machine for a device with some settings, and the way to a peer unless that is "".
// It fails only for settings that are invalid.
func Examine(ctx context.Context, device settings.Device, peer string) ([]Finding, error) {
	config, err := device.Config()
	if err != nil {
		return nil, err
	}
	root := os.DirFS("/")
	findings := slices.Concat(
		[]Finding{checkProc(root), checkLoopback()},
		checkDevice(device),
		checkOtherDevices(root, cmp.Or(config.UDPPort, wire.UDPPort)),
		[]Finding{checkBuffers()},
		checkFacilities(),
		[]Finding{checkLibraries()},
	)
	if peer != "" {
		findings = append(findings, checkPeer(ctx, device, peer)...)
	}
	return findings, nil
}
