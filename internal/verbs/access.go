package verbs

import (
	"fmt"
	"strings"
)

// Access is a set of rights and options, numbered as in libibverbs.
type Access uint32

// The access flags.
const (
	LocalWrite      Access = 1 << 0
	RemoteWrite     Access = 1 << 1
	RemoteRead      Access = 1 << 2
	RemoteAtomic    Access = 1 << 3
	WindowBind      Access = 1 << 4
	ZeroBased       Access = 1 << 5
	OnDemand        Access = 1 << 6
	HugeTLB         Access = 1 << 7
	FlushGlobal     Access = 1 << 8
	FlushPersistent Access = 1 << 9
	RelaxedOrdering Access = 1 << 20

	// Optional flags are ignored by a device that lacks them.
	Optional Access = 1<<30 - 1<<20
	// Remote is every right that a peer can use.
	Remote = RemoteWrite | RemoteRead | RemoteAtomic | FlushGlobal | FlushPersistent
	// Known is every flag that Linux accepts.
	Known = 1<<10 - 1 | Optional
)

var accessNames = []struct {
	flag Access
	name string
}{
	{LocalWrite, "LocalWrite"}, {RemoteWrite, "RemoteWrite"}, {RemoteRead, "RemoteRead"},
	{RemoteAtomic, "RemoteAtomic"}, {WindowBind, "WindowBind"}, {ZeroBased, "ZeroBased"},
	{OnDemand, "OnDemand"}, {HugeTLB, "HugeTLB"}, {FlushGlobal, "FlushGlobal"},
	{FlushPersistent, "FlushPersistent"}, {RelaxedOrdering, "RelaxedOrdering"},
}

func (a Access) String() string {
	var names []string
	for _, known := range accessNames {
		if a&known.flag != 0 {
			names = append(names, known.name)
			a = a &^ known.flag
		}
	}
	if a != 0 || names == nil {
		names = append(names, fmt.Sprintf("%#x", uint32(a)))
	}
	return strings.Join(names, "|")
}

// ParseAccess returns the flag with this name, whatever its case and underscores.
func ParseAccess(name string) (Access, error) {
	var all Access
	for _, known := range accessNames {
		if strings.EqualFold(known.name, strings.ReplaceAll(name, "_", "")) {
			return known.flag, nil
		}
		all |= known.flag
	}
	return 0, fmt.Errorf("unknown access flag %q; the flags are %s", name, strings.ReplaceAll(all.String(), "|", ", "))
}
