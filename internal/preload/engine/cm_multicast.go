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
	return with(c, func(e *cmID) error {
		addr, err := readSockaddr(sockaddr)
		group := addr.Addr().Unmap()
		switch {
		case !e.dev.caps.Multicast:
			return e.dev.caps.Missing(syscall.EOPNOTSUPP, "multicast")
		case err != nil || !group.IsMulticast() || group.Is4() != e.dev.addr().Is4():
			return errs.Invalid("a group needs a multicast address of the same IP version as %v", e.dev.addr())
		case c.verbs == nil || !e.isDatagram():
			return errs.Invalid("only a datagram ID that is bound or resolved can join a group")
		case e.groups[group] != nil:
			return errs.New(syscall.EADDRINUSE, "the ID is in group %v already", group)
		}
		e.groups[group] = &membership{group, bool(sendOnly), uintptr(context)}
		e.report(&cmEvent{kind: C.RDMA_CM_EVENT_MULTICAST_JOIN, membership: e.groups[group]})
		return nil
	})
}

func (e *cmID) leave(group netip.Addr) {
	if q := e.queuePair(); q != nil && q.groups[group] {
		_ = q.detach(group) // it is attached
	}
	e.channel.events.remove(func(event *cmEvent) bool { return event.membership == e.groups[group] })
	delete(e.groups, group)
}

//export sv_rdma_leave_multicast
func sv_rdma_leave_multicast(c *C.struct_rdma_cm_id, sockaddr *C.struct_sockaddr) C.int {
	return with(c, func(e *cmID) error {
		addr, err := readSockaddr(sockaddr)
		if err != nil || e.groups[addr.Addr().Unmap()] == nil {
			return errs.New(syscall.EADDRNOTAVAIL, "the ID is not in that group")
		}
		e.leave(addr.Addr().Unmap())
		return nil
	})
}
