package nldev

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/verbs"
)

// entriesPerMessage keeps a message within the page that libmnl's users read it into.
const entriesPerMessage = 8

// listing says how one kind of resource is asked for and laid out.
type listing struct {
	kind                 monitor.Kind
	command              command
	table, entry, number attribute
	details              func(attributes, monitor.Resource) attributes
}

// listings is in the order of Linux's summary.
var listings = []listing{
	{monitor.KindPD, cmdResPDGet, attrPDs, attrPDEntry, attrPDN, pdDetails},
	{monitor.KindCQ, cmdResCQGet, attrCQs, attrCQEntry, attrCQN, cqDetails},
	{monitor.KindQP, cmdResQPGet, attrQPs, attrQPEntry, attrLocalQPN, qpDetails},
	{monitor.KindCMID, cmdResCMIDGet, attrCMIDs, attrCMIDEntry, attrCMIDN, cmIDDetails},
	{monitor.KindMR, cmdResMRGet, attrMRs, attrMREntry, attrMRN, mrDetails},
	{monitor.KindContext, cmdResContextGet, attrContexts, attrContextEntry, attrContextN, noDetails},
	{monitor.KindSRQ, cmdResSRQGet, attrSRQs, attrSRQEntry, attrSRQN, srqDetails},
}

func (l listing) of(all []monitor.Resource) []monitor.Resource {
	return slices.DeleteFunc(slices.Clone(all), func(r monitor.Resource) bool { return r.Kind != l.kind })
}

func (l listing) describe(a attributes, r monitor.Resource) attributes {
	a = a.u32(l.number, r.Number).u32(attrPID, uint32(r.PID))
	return l.details(a.known(attrPDN, r.PD).known(attrContextN, r.Context), r)
}

func (d *Device) getSummary(*request) ([]attributes, error) {
	all, err := d.Resources()
	var table attributes
	for _, l := range listings {
		table = table.bytes(attrSummaryEntry, attributes{}.text(attrSummaryName, string(l.kind)).u64(attrSummaryCount, uint64(len(l.of(all)))))
	}
	return []attributes{d.handle().bytes(attrSummary, table)}, err
}

func (d *Device) getResources(r *request) (bodies []attributes, err error) {
	all, err := d.Resources()
	if err != nil {
		return nil, err
	}
	l := listings[slices.IndexFunc(listings, func(l listing) bool { return l.command == r.command() })]
	all = l.of(all)
	if !r.isDump() {
		number, named := r.number(l.number)
		at := slices.IndexFunc(all, func(resource monitor.Resource) bool { return resource.Number == number })
		switch {
		case !named:
			return nil, syscall.EINVAL
		case at < 0:
			return nil, syscall.ENOENT
		}
		return []attributes{l.describe(d.handle(), all[at])}, nil
	}
	for some := range slices.Chunk(all, entriesPerMessage) {
		var table attributes
		for _, resource := range some {
			table = table.bytes(l.entry, l.describe(nil, resource))
		}
		bodies = append(bodies, d.handle().bytes(l.table, table))
	}
	return bodies, nil
}

func noDetails(a attributes, _ monitor.Resource) attributes  { return a }
func pdDetails(a attributes, r monitor.Resource) attributes  { return a.u64(attrUsers, r.Users) }
func mrDetails(a attributes, r monitor.Resource) attributes  { return a.u64(attrMRLength, r.Size) }
func srqDetails(a attributes, r monitor.Resource) attributes { return a.u8(attrType, r.Type) }

func cqDetails(a attributes, r monitor.Resource) attributes {
	return a.u32(attrCQDepth, uint32(r.Size)).u64(attrUsers, r.Users)
}

func qpDetails(a attributes, r monitor.Resource) attributes {
	const migrated = 0
	a = a.u32(attrPortIndex, 1).u8(attrType, r.Type).u8(attrState, r.State).u32(attrSendPSN, r.SendPSN)
	if verbs.QPKind(r.Type) == verbs.UD {
		return a
	}
	return a.u32(attrRemoteQPN, r.QP).u32(attrReceivePSN, r.ReceivePSN).u8(attrMigrationState, migrated)
}

func cmIDDetails(a attributes, r monitor.Resource) attributes {
	a = a.u32(attrPortIndex, 1).u32(attrPortSpace, uint32(r.PortSpace)).u8(attrState, r.State)
	if r.QP != 0 {
		a = a.u32(attrLocalQPN, r.QP).u8(attrType, r.Type)
	}
	return a.address(attrSourceAddr, r.Local).address(attrDestAddr, r.Remote)
}

// address adds a sockaddr_storage, unless the address is invalid.
func (a attributes) address(name attribute, addr netip.AddrPort) attributes {
	if !addr.IsValid() {
		return a
	}
	var storage [128]byte
	binary.BigEndian.PutUint16(storage[2:], addr.Port())
	if addr.Addr().Is4() {
		native.PutUint16(storage[:], unix.AF_INET)
		copy(storage[4:], addr.Addr().AsSlice())
	} else {
		native.PutUint16(storage[:], unix.AF_INET6)
		copy(storage[8:], addr.Addr().AsSlice())
	}
	return a.bytes(name, storage[:])
}
