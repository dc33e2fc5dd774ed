// Package cm is the connection manager on QP 1, compatible with Linux's rdma_cm.
//
// The active side sends a REQ, the passive side answers with a REP or a REJ, and the active side
// confirms with an RTU. An MRA asks for more time. Either side ends the connection with a DREQ,
// which gets a DREP. An ended connection is remembered for a while, in "timewait", so that late
// copies of its messages start nothing new. UD has no connections: a SIDR request only asks which
// QP serves a port.
//
// This is a pure state machine. It does no I/O, reads no clock, starts no goroutine, takes no lock,
// and is deterministic given its random source. It must not know QP objects: its host moves those
// when it sees events.
package cm
