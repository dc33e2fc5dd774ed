package transport

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/internal/caps"
	"github.com/softverbs/softverbs/internal/dma"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/wire"
)

// atomicResults keeps the latest results, so that a repeated atomic is answered and not run again.
type atomicResults struct {
	ring []atomicResult
	next int
}

type atomicResult struct {
	psn   uint32
	found uint64
}

// save keeps as many results as any requester may have outstanding, whatever this QP agreed to.
func (a *atomicResults) save(psn uint32, found uint64, depth int) {
	if len(a.ring) < depth {
		a.ring = append(a.ring, atomicResult{psn, found})
		return
	}
	a.ring[a.next] = atomicResult{psn, found}
	a.next = (a.next + 1) % len(a.ring)
}

// find looks from the newest back, since PSNs come round again.
func (a *atomicResults) find(psn uint32) (found uint64, saved bool) {
	for age := range a.ring {
		if result := a.ring[(a.next+len(a.ring)-1-age)%len(a.ring)]; result.psn == psn {
			return result.found, true
		}
	}
	return 0, false
}

// remoteWord finds the 8 bytes that an atomic or an ATOMIC WRITE is about to change.
func (qp *QP) remoteWord(key uint32, address uint64, need caps.Access) ([]byte, *refusal) {
	if refused := qp.checkRight(need); refused != nil {
		return nil, refused
	}
	if address%8 != 0 {
		return nil, invalidRequest("address %#x is not a multiple of 8", address)
	}
	view, err := qp.domain.Remote(key, qp.number, address, 8, need)
	if err != nil {
		return nil, accessError(err)
	}
	word := view.Bytes()
	if word == nil || dma.Address(word)%8 != 0 {
		return nil, invalidRequest("address %#x of key %#x is not an aligned word of plain memory", address, key)
	}
	qp.watchStore(view, len(word), need == caps.RemoteWrite)
	return word, nil
}

func (qp *QP) executeAtomic(p *link.Packet) *refusal {
	c, r, request := qp.nic.Caps, &qp.resp, p.Data.AtomicETH()
	if !c.Atomics {
		return invalidRequest("profile %s has no atomics", c.Profile)
	}
	word, refused := qp.remoteWord(request.RKey(), request.Address(), caps.RemoteAtomic)
	if refused != nil {
		return refused
	}
	var (
		found uint64
		err   error
	)
	if p.Data.BTH().Opcode() == wire.FetchAdd {
		found, err = dma.FetchAdd(word, request.SwapOrAdd())
	} else {
		found, err = dma.CompareSwap(word, request.Compare(), request.SwapOrAdd())
	}
	if err != nil {
		return memoryRefusal(err)
	}
	psn := qp.answered()
	r.atomics.save(psn, found, c.MaxReadsAndAtomics)
	qp.sendAtomicResult(psn, found)
	return nil
}

func (qp *QP) executeAtomicWrite(p *link.Packet) *refusal {
	reth, data := p.Data.RETH(), p.Payload()
	if c := qp.nic.Caps; !c.AtomicWrite {
		return invalidRequest("profile %s has no ATOMIC WRITE", c.Profile)
	}
	if reth.Length() != 8 || len(data) != 8 || p.Data.BTH().Pad() != 0 {
		return invalidRequest("it must carry exactly 8 bytes")
	}
	word, refused := qp.remoteWord(reth.RKey(), reth.Address(), caps.RemoteWrite)
	if refused != nil {
		return refused
	}
	if err := dma.Store(word, binary.NativeEndian.Uint64(data)); err != nil {
		return memoryRefusal(err)
	}
	qp.sendEmptyResponse(qp.answered())
	return nil
}

// answered moves past a one-packet request whose own response follows, and returns its PSN.
func (qp *QP) answered() (psn uint32) {
	psn, qp.resp.ackDue = qp.resp.expected, false
	qp.executed(1, true)
	return psn
}
