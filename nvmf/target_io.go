package nvmf

import (
	"github.com/softverbs/softverbs/internal/nvme"
	"github.com/softverbs/softverbs/internal/nvme/drive"
)

// execute runs a command whose data, if the host sends any, has arrived.
func (q *queue) execute(r *request) {
	switch {
	case r.Opcode == nvme.OpFabrics && r.FabricsType() == nvme.FabricsConnect:
		result, status := q.connect(r)
		q.answer(r, status, result)
	case q.controller == nil:
		q.answer(r, nvme.CommandSequence, 0)
	case q.id == 0:
		q.controller.execute(r)
	default:
		q.executeIO(r)
	}
}

func (q *queue) executeIO(r *request) {
	s := q.controller.subsystem
	namespace := s.drive.inner.Namespace(r.NSID)
	switch {
	case !s.serves(r.Opcode):
		q.finishIO(r, nvme.InvalidOpcode)
	case r.Opcode == nvme.OpFlush && r.NSID == nvme.AllNamespaces:
		q.inBackground(r, s.drive.inner.Flush)
	case namespace == nil:
		q.finishIO(r, nvme.InvalidNamespace)
	default:
		if done, err := namespace.TryExecute(&r.Command, r.data); done {
			q.finishIO(r, err)
		} else {
			q.inBackground(r, func() error { return namespace.Execute(&r.Command, r.data) })
		}
	}
}

// serves says whether the subsystem has an I/O command.
func (s *subsystem) serves(opcode nvme.Opcode) bool {
	switch opcode {
	case nvme.OpRead, nvme.OpWrite, nvme.OpFlush:
		return true
	case nvme.OpWriteZeroes, nvme.OpDatasetManagement:
		return !s.offloadOnly
	}
	return false
}

func (q *queue) inBackground(r *request, run func() error) {
	q.busy.Go(func() {
		q.finishIO(r, run())
		q.flush()
	})
}

func (q *queue) finishIO(r *request, err error) {
	status := drive.StatusOf(err)
	if err != nil {
		q.target.mu.Lock()
		q.controller.noteError(q.id, r, status)
		q.target.mu.Unlock()
	}
	if status.Code() >= nvme.WriteFault {
		q.target.log.Error("media error", "subsystem", q.controller.subsystem.nqn, "namespace", r.NSID, "cause", err)
	}
	q.answer(r, status, 0)
}
