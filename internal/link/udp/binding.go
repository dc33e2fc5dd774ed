package udp

import (
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp/reuseport"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// A binding is published as a record in the registry of each address that it covers. The record's
// tag has three flags and a hash of the address, which is 0 for a wildcard.
const (
	tagIPv6 = 1 << (reuseport.TagBits - 1 - iota)
	tagAFOnly
	tagReuseAddr
	tagHashMask = tagReuseAddr - 1
)

func tagOf(b link.Binding) uint32 {
	tag := uint32(tagIPv6*flag(b.Addr.Is6()) | tagAFOnly*flag(b.AFOnly) | tagReuseAddr*flag(b.ReuseAddr))
	if b.Addr.IsUnspecified() {
		return tag
	}
	hash := fnv.New32a()
	hash.Write(b.Addr.AsSlice())
	return tag | (1 + hash.Sum32()%tagHashMask)
}

// bindingOf returns a binding whose address stands for the hashed one. It can be compared with
// others that this returns.
func bindingOf(service uint64, tag uint32) link.Binding {
	var hashed [16]byte
	be.PutUint32(hashed[:], tag&tagHashMask)
	addr := netip.AddrFrom16(hashed)
	if tag&tagIPv6 == 0 {
		addr = netip.AddrFrom4([4]byte(hashed[:]))
	}
	return link.Binding{Service: service, Addr: addr, AFOnly: tag&tagAFOnly != 0, ReuseAddr: tag&tagReuseAddr != 0}
}

// publishesAt reports whether a binding concerns an endpoint. One to an address without sockets, such
// as a wildcard, concerns them all.
func (l *Link) publishesAt(e *endpoint, b link.Binding) bool {
	return e.Addr() == b.Addr || l.endpointAt(b.Addr) == nil
}

// Claim implements link.Link.
func (l *Link) Claim(b link.Binding) error {
	for i, e := range l.endpoints {
		if !l.publishesAt(e, b) {
			continue
		}
		if err := e.claim(b); err != nil {
			for _, earlier := range l.endpoints[:i] {
				earlier.member.Withdraw(b.Service, tagOf(b))
			}
			return err
		}
	}
	l.bindings = append(l.bindings, b)
	return nil
}

// Release implements link.Link.
func (l *Link) Release(b link.Binding) {
	i := slices.Index(l.bindings, b)
	if i < 0 {
		return
	}
	l.bindings = slices.Delete(l.bindings, i, i+1)
	for _, e := range l.endpoints {
		e.member.Withdraw(b.Service, tagOf(b))
	}
}

// claim publishes a binding unless another member's conflicts with it. No member may wait for a lock
// of another, who may be stopped. So each looks again after publishing, and two that have raced both
// withdraw and retry after a random pause.
func (e *endpoint) claim(b link.Binding) (err error) {
	const attempts, longestPause = 8, time.Millisecond
	tag := tagOf(b)
	for range attempts {
		if err := e.conflict(b.Service, tag); err != nil {
			return err
		}
		if err := e.member.Publish(b.Service, tag); err != nil {
			return err
		}
		err = e.conflict(b.Service, tag)
		if err == nil {
			return nil
		}
		e.member.Withdraw(b.Service, tag)
		time.Sleep(rand.N(longestPause))
	}
	return err
}

func (e *endpoint) conflict(service uint64, tag uint32) error {
	for _, record := range e.member.Records(service) {
		if record.Slot == e.member.Slot {
			continue
		}
		if record.Untagged {
			return errs.New(unix.EADDRINUSE, "RDMA port %d is already in use by a program with an older softverbs", uint16(service))
		}
		if err := bindingOf(service, tag).Conflict(bindingOf(service, record.Tag)); err != nil {
			return err
		}
	}
	return nil
}

// claimant returns the slot of the member that takes requests for a service at an address, or 0.
func (e *endpoint) claimant(service uint64, addr netip.Addr) uint8 {
	wanted := bindingOf(service, tagOf(link.Binding{Addr: addr})).Addr
	for _, record := range e.member.Records(service) {
		if record.Untagged || bindingOf(service, record.Tag).Takes(wanted) {
			return record.Slot
		}
	}
	return 0
}
