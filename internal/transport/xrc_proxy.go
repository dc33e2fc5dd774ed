package transport

import (
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/mr/dma"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/wire"
)

// Execute runs a packet that the target of another device has forwarded. A proxy stands for that
// target here: a QP that has the responder's code for placing data, but sends nothing.
func (d *XRCD) Execute(request *XRCRequest) XRCResult {
	if len(request.Packet) == 0 {
		d.dropProxy(request.Target)
		return XRCResult{Syndrome: wire.Ack}
	}
	proxy := d.proxies[request.Target]
	if proxy == nil {
		proxy = d.newTarget(request.Target)
		proxy.isProxy = true
		d.proxies[request.Target] = proxy
	}
	proxy.mtu = int64(request.MTU)
	proxy.route.QPN = request.Initiator
	proxy.attributes.Access = request.Access

	result := XRCResult{Syndrome: wire.Ack}
	failure := proxy.executeAsProxy(&link.Packet{Data: request.Packet, Segmented: request.Segmented}, &result)
	switch {
	case failure == notReady:
		result.Syndrome = wire.NakRNR
	case failure != nil:
		result = XRCResult{Syndrome: failure.syndrome, Data: []byte(failure.cause.Error())}
		if failure.status != verbs.Success && proxy.resp.receive.taken {
			proxy.completeReceive(Completion{Status: failure.status, Kind: verbs.CompletedReceive}, false)
		}
	}
	if proxy.resp.message.traits == 0 {
		d.dropProxy(request.Target)
	}
	return result
}

func (qp *QP) executeAsProxy(p *link.Packet, result *XRCResult) (failure *nak) {
	if p.Data.Validate() != nil || p.Data.BTH().Opcode().Traits()&wire.HasXRCETH == 0 || !wire.IsMTU(int(qp.mtu)) {
		return invalidRequest("the forwarded packet is no XRC request")
	}
	traits := p.Data.BTH().Opcode().Traits()
	if p.Data.BTH().Opcode().Operation() == wire.ReadRequest {
		// A duplicate READ may come in the middle of another message, whose SRQ must stay in use.
		result.Data, failure = qp.readForPeer(p)
		return failure
	}
	if failure := qp.resp.message.checkOrder(traits); failure != nil {
		return failure
	}
	if failure := qp.useSRQ(p.Data.XRCETH().SRQ()); failure != nil {
		return failure
	}
	if traits&wire.HasAtomicETH != 0 {
		result.Found, failure = qp.performAtomic(p)
		return failure
	}
	if failure := qp.executeData(p, traits); failure != nil {
		return failure
	}
	return memoryNak(qp.pendingError) // The completion may have been lost.
}

func (qp *QP) readForPeer(p *link.Packet) ([]byte, *nak) {
	reth := p.Data.RETH()
	asked := readRange{srq: p.Data.XRCETH().SRQ(), key: reth.RKey(), address: reth.Address(), left: int64(reth.Length())}
	view, failure := qp.viewToRead(asked, asked.left)
	if failure != nil {
		return nil, failure
	}
	gather, data := &qp.nic.gather, make([]byte, min(view.Len(), MaxXRCPayload))
	gather.Reset()
	if err := gather.Add(view.First(len(data))); err != nil {
		return nil, memoryNak(err)
	}
	rest := data
	for _, part := range gather.Parts {
		if err := dma.Copy(rest[:len(part)], part); err != nil {
			return nil, memoryNak(err)
		}
		rest = rest[len(part):]
	}
	return data, nil
}

// dropProxy ends any message that a target has begun here. Its receive is flushed.
func (d *XRCD) dropProxy(target wire.QPN) {
	if proxy := d.proxies[target]; proxy != nil {
		proxy.FlushReceives()
		delete(d.proxies, target)
		d.nic.notify(func(o Observer) { o.QPDestroyed(proxy) })
	}
}

// DropProxies ends the messages that the targets of a device have begun here, when that has gone.
func (d *XRCD) DropProxies(slot uint8) {
	for target := range d.proxies {
		if target.Slot() == slot {
			d.dropProxy(target)
		}
	}
}
