package rdma

import "github.com/softverbs/softverbs/internal/transport"

// SRQ is a receive queue that many QPs share.
type SRQ struct {
	pd   *PD
	srq  *transport.SRQ
	sges []transport.SGE // scratch, under the lock
}

// NewSRQ makes a queue of depth receives, each of at most sges buffers.
func (pd *PD) NewSRQ(depth, sges int) (*SRQ, error) {
	return create(pd.device, func() (*SRQ, error) {
		inner, err := pd.device.shard.NIC.CreateSRQ(pd.domain, depth, sges)
		if err != nil {
			return nil, err
		}
		s := &SRQ{pd: pd, srq: inner}
		inner.Owner = s
		return s, nil
	})
}

// PostReceive queues buffers for one message. Its completion goes to the CQ of the QP that gets it.
func (s *SRQ) PostReceive(id uint64, buffers ...Buffer) error {
	return s.pd.device.do(func() (err error) {
		if s.sges, err = appendSGEs(s.sges[:0], buffers...); err != nil {
			return err
		}
		return s.srq.Post(id, s.sges)
	})
}

// SetLimit asks for one EventSRQLimit, when a message leaves fewer than limit receives.
func (s *SRQ) SetLimit(limit int) error {
	return s.pd.device.do(func() error { return s.srq.SetLimit(limit) })
}

// Resize changes the depth, and keeps the posted receives.
func (s *SRQ) Resize(depth int) error {
	return s.pd.device.do(func() error { return s.srq.Resize(depth) })
}

// Close frees the queue.
func (s *SRQ) Close() error { return s.pd.device.release(s.srq.Destroy) }
