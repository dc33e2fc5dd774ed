package transport

import (
	"github.com/softverbs/softverbs/internal/mr"
	"github.com/softverbs/softverbs/internal/wire"
)

// Watcher follows what peers do to persistent memory, for the tools that look for users' bugs.
type Watcher interface {
	// Storing is called just before a peer's request changes persistent memory. commit says that
	// the request is an ATOMIC WRITE.
	Storing(qp wire.QPN, memory []byte, commit bool)
	// Stopped is called when a QP's connection ends.
	Stopped(qp wire.QPN)
}

func (qp *QP) watchOperation() {
	if watch := qp.nic.OnOperation; watch != nil && !qp.isProxy {
		watch(qp)
	}
}

func (qp *QP) watchStore(view mr.View, length int, commit bool) {
	if w := qp.nic.Watcher; w != nil && view.Store() != nil {
		w.Storing(qp.number, view.Bytes()[:length], commit)
	}
}
