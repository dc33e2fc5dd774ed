package monitor

import "net/netip"

// Kind is a sort of resource, named as `rdma resource` names it.
type Kind string

// The kinds.
const (
	KindPD      Kind = "pd"
	KindCQ      Kind = "cq"
	KindQP      Kind = "qp"
	KindCMID    Kind = "cm_id"
	KindMR      Kind = "mr"
	KindContext Kind = "ctx"
	KindSRQ     Kind = "srq"
)

// Resource is one object of a device. It has no key, since that would open its memory to the asker.
type Resource struct {
	Kind Kind
	// Number tells it from its process's other resources of the kind.
	Number uint32
	// PID is filled in by the asker.
	PID int `json:"-"`
	// PD and Context are the Numbers of the resources that it belongs to, or 0 if they are not known.
	PD, Context uint32 `json:",omitzero"`
	// Size is a region's length or a CQ's depth. Users counts what depends on a PD or a CQ.
	Size, Users uint64 `json:",omitzero"`
	// Type and State are numbered as in Linux.
	Type, State uint8 `json:",omitzero"`
	// QP is a QP's peer, or a CM ID's own QP.
	QP                  uint32         `json:",omitzero"`
	SendPSN, ReceivePSN uint32         `json:",omitzero"`
	PortSpace           uint16         `json:",omitzero"`
	Local, Remote       netip.AddrPort `json:",omitzero"`
}

// Resources returns those of the devices that Ask would return, if covers accepts their first address.
func Resources(covers func(netip.Addr) bool) (all []Resource, err error) {
	devices, err := askAll(nil, true)
	for _, s := range devices {
		if addr, _ := netip.ParseAddr(s.Addr); !covers(addr) {
			continue
		}
		for _, r := range s.resources {
			r.PID = s.PID
			all = append(all, r)
		}
	}
	return all, err
}
