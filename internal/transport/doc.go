// Package transport is the InfiniBand transport: queue pairs (QPs) for reliable connections (RC),
// extended reliable connections (XRC), unreliable connections (UC) and datagrams (UD), with their
// completion and receive queues.
//
// Each QP plays three parts. The requester turns work requests into packets, numbered by packet
// sequence number (PSN). The responder executes the peer's requests and answers them. The
// completer matches those answers to work requests and completes them.
//
// The package does no I/O, reads no clock, takes no lock and starts no goroutine. Its caller holds
// the shard's lock for every call on a NIC or its objects, tells it the time, and carries its packets.
//
// A clause such as "IBA C9-88" is one of the InfiniBand specification, as Linux 6.12's rxe cites it.
package transport
