package nvmf

import "github.com/softverbs/softverbs/rdma"

// firstRequestID tells the completions of requests from those of receives, flushed ones too.
const firstRequestID = 1 << 32

// receivePool is the equal buffers of a QP's or an SRQ's receives. A buffer's ID is its index.
type receivePool struct {
	qp *rdma.QP
	// srq is used if qp is nil.
	srq    *rdma.SRQ
	region *rdma.Region
	memory []byte
	size   int
}

func (p *receivePool) at(id uint64) []byte { return p.memory[int(id)*p.size:][:p.size] }

func (p *receivePool) post(id uint64) error {
	buffer := p.region.Buffer(p.at(id))
	if p.qp != nil {
		return p.qp.PostReceive(id, buffer)
	}
	return p.srq.PostReceive(id, buffer)
}

func (p *receivePool) postAll() error {
	for id := range uint64(len(p.memory) / p.size) {
		if err := p.post(id); err != nil {
			return err
		}
	}
	return nil
}
