package main

// #include "boundary.h"
import "C"

import (
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// membership is an ID's place in a multicast group. Its QP is attached when the event is taken.
type membership struct {
	group    netip.Addr
	sendOnly bool
	context  uintptr
}

//export sv_join_multicast
func sv_join_multicast(c *C.struct_rdma_cm_id, sockaddr *C.struct_sockaddr, sendOnly C.bool, context unsafe.Pointer) C.int {
	return with(c, func(id *cmID) error {
		addr, err := readSockaddr(sockaddr)
		group, dev := addr.Addr().Unmap(), id.device()
		switch {
		case dev == nil || !id.isDatagram():
			return errs.Invalid("only a datagram ID that is bound or resolved can join a group")
		case !dev.caps.Multicast:
			return dev.caps.Missing(syscall.EOPNOTSUPP, "multicast")
		case err != nil || !group.IsMulticast() || group.Is4() != id.sourceGID().Is4():
			return errs.Invalid("a group needs a multicast address of the same IP version as %v", id.sourceGID())
		case id.groups[group] != nil:
			return errs.New(syscall.EADDRINUSE, "the ID is in group %v already", group)
		}
		id.groups[group] = &membership{group, bool(sendOnly), uintptr(context)}
		id.report(&cmEvent{kind: C.RDMA_CM_EVENT_MULTICAST_JOIN, membership: id.groups[group]})
		return nil
	})
}

func (id *cmID) leave(group netip.Addr) {
	if q := id.queuePair(); q != nil && q.groups[group] {
		_ = q.detach(group) // it is attached
	}
	id.channel.events.remove(func(event *cmEvent) bool { return event.membership == id.groups[group] })
	delete(id.groups, group)
}

//export sv_rdma_leave_multicast
func sv_rdma_leave_multicast(c *C.struct_rdma_cm_id, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(id *cmID) error {
		addr, err := readSockaddr(sockaddr)
		if err != nil || id.groups[addr.Addr().Unmap()] == nil {
			return errs.New(syscall.EADDRNOTAVAIL, "the ID is not in that group")
		}
		id.leave(addr.Addr().Unmap())
		return nil
	})
}
