package transport

import (
	"encoding/binary"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// remoteWord finds the 8 bytes that an atomic or an ATOMIC WRITE is about to change.
func (qp *QP) remoteWord(key wire.Key, address uint64, need verbs.Access) ([]byte, *nak) {
	if failure := qp.checkRight(need); failure != nil {
		return nil, failure
	}
	if address%8 != 0 {
		return nil, invalidRequest("address %#x is not a multiple of 8", address)
	}
	view, err := qp.pd.Remote(key, qp.number, address, 8, need)
	if err != nil {
		return nil, accessError(err)
	}
	word := view.Bytes()
	if word == nil || dma.Address(word)%8 != 0 {
		return nil, invalidRequest("address %#x of key %#x is not an aligned word of plain memory", address, key)
	}
	view.NotifyChange()
	qp.notifyStore(view, len(word), need == verbs.RemoteWrite)
	return word, nil
}

func (qp *QP) executeAtomic(p *link.Packet) *nak {
	found, failure := qp.performAtomic(p)
	if failure == nil {
		qp.sendAtomicResult(qp.saveResponse(p.Data.BTH().Opcode(), found), found)
	}
	return failure
}

// performAtomic changes the word, and returns what it held.
func (qp *QP) performAtomic(p *link.Packet) (found uint64, failure *nak) {
	c, request := qp.nic.Caps, p.Data.AtomicETH()
	if !c.Atomics {
		return 0, invalidRequest("profile %s has no atomics", c.Profile)
	}
	word, failure := qp.remoteWord(request.RKey(), request.Address(), verbs.RemoteAtomic)
	if failure != nil {
		return 0, failure
	}
	var err error
	if p.Data.BTH().Opcode().Operation() == wire.FetchAdd {
		found, err = dma.FetchAdd(word, request.SwapOrAdd())
	} else {
		found, err = dma.CompareSwap(word, request.Compare(), request.SwapOrAdd())
	}
	return found, memoryNak(err)
}

func (qp *QP) executeAtomicWrite(p *link.Packet) *nak {
	reth, data := p.Data.RETH(), p.Payload()
	if c := qp.nic.Caps; !c.AtomicWrite {
		return invalidRequest("profile %s has no ATOMIC WRITE", c.Profile)
	}
	if reth.Length() != 8 || len(data) != 8 || p.Data.BTH().Pad() != 0 {
		return invalidRequest("it must carry exactly 8 bytes")
	}
	word, failure := qp.remoteWord(reth.RKey(), reth.Address(), verbs.RemoteWrite)
	if failure != nil {
		return failure
	}
	if err := dma.Store(word, binary.NativeEndian.Uint64(data)); err != nil {
		return memoryNak(err)
	}
	qp.sendEmptyResponse(qp.saveResponse(wire.AtomicWrite, 0))
	return nil
}
