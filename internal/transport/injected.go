package transport

import (
	"errors"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs"
)

// ErrInjected is the cause of a failure that the user has asked for.
var ErrInjected = errors.New("--faults made it fail")

// failOnRequest stops a request that is starting, if NIC.Doom says so.
func (qp *QP) failOnRequest(entry *sendEntry) (failed bool) {
	status := qp.nic.Doom()
	if status != verbs.Success {
		qp.failLocally(entry, status, ErrInjected)
	}
	return status != verbs.Success
}

// startFlow numbers a new QP among those of all shards.
func (qp *QP) startFlow() {
	qp.nic.open.qpsMade++
	qp.route.Flow = link.Flow{Ordinal: qp.nic.open.qpsMade, QPN: qp.number}
}

// ExpectLoss says that an injected fault may have lost packets that went over a lossless link. The QPs
// that wait for an answer then resend as early as they would on a wire.
func (n *NIC) ExpectLoss() {
	for _, qp := range n.QPs() {
		if r := &qp.req; r.lossless && r.deadline != 0 && !r.paused {
			r.lossless = false
			qp.startTimer()
		}
	}
}
