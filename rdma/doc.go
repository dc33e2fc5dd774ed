// Package rdma is RDMA over RoCEv2 in pure Go, with no card, kernel module or root. It speaks the
// real wire protocol, so its peer can be another process, Linux's Soft-RoCE or a NIC.
//
// # Connections
//
// [Dial] and [Listen] make reliable connections. [Conn.Do] runs requests on one, in order:
//
//	err = conn.Do(ctx,
//		rdma.Write(local.All(), remote.At(tail)),
//		rdma.Flush(remote.Slice(tail, next), rdma.Persistent),
//		rdma.AtomicWrite(remote.At(0), next),
//		rdma.Flush(remote.Slice(0, 8), rdma.Persistent))
//
// The peer's program takes no part in these: its device executes them.
//
// # Words
//
// Memory is registered as a [Region] before the device may touch it. A region has a key, called an
// lkey when this side uses it (in a [Buffer]) and an rkey when the peer does (in a [Remote]). A
// protection domain ([PD]) groups keys with the queues that may use them.
//
// A queue pair ([QP]) has a send queue, for [Request] values, and a receive queue, for buffers that
// the peer's SENDs fill. The side that posts a request is the requester, and the side that executes
// it the responder. Packets carry a packet sequence number (PSN), by which lost ones are sent
// again. Each finished request leaves a [Completion] in a completion queue ([CQ]). The first error
// ends a reliable QP, and completes all its other requests as [Flushed].
//
// # Rules
//
// Every method may be called from any goroutine. Posting and polling don't allocate. Memory in a
// request belongs to the device until the request completes, and the race detector doesn't see the
// device's accesses. Closing an object that another still uses fails with EBUSY, and names the user.
//
// Errors match [errors.Is] against the errno that Linux's verbs would give, or against a [Status].
//
// RoCE has no authentication or encryption: whoever can reach the port can connect.
package rdma
