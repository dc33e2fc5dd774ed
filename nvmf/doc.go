// Package nvmf is NVMe over Fabrics on RDMA: a [Target] that exports files as NVMe drives, and a
// [Host] that uses such drives, ours or anyone's.
//
// A target has subsystems, each known by an NVMe qualified name (NQN) and holding namespaces, which
// are arrays of blocks. A host that connects to a subsystem gets a controller of its own, with one
// admin queue and some I/O queues. Each queue is an RDMA connection, on which commands travel in
// capsules: messages that hold a command and perhaps its data.
//
// Where the device has target offload, it serves Read, Write and Flush itself, from a software
// [Drive]. The package uses only the public verbs of package rdma, and so also shows how to set
// offload up.
package nvmf
