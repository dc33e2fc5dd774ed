package transport

import "github.com/softverbs/softverbs/internal/mem"

// Watcher follows what a NIC does, for the tools that look for users' bugs.
type Watcher interface {
	// Operation is called for each request that a QP starts, and each that it has executed for its peer.
	Operation(qp *QP)
	// Storing is called just before a peer's request changes persistent memory. commit says that
	// the request is an ATOMIC WRITE.
	Storing(qp uint32, memory []byte, commit bool)
	// Stopped is called when a QP's connection ends.
	Stopped(qp uint32)
}

func (qp *QP) watchOperation() {
	if w := qp.nic.Watcher; w != nil {
		w.Operation(qp)
	}
}

func (qp *QP) watchStore(view mem.View, length int, commit bool) {
	if w := qp.nic.Watcher; w != nil && view.Store() != nil {
		w.Storing(qp.number, view.Bytes()[:length], commit)
	}
}
