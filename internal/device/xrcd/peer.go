package xrcd

import (
	"fmt"

	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/wire"
)

// peer forwards packets to one other device, one at a time. A target has at most two in the queue.
type peer struct {
	*domain
	slot  uint8
	queue []forwarded
	// running says that a goroutine is working through the queue. Only it uses conn.
	running bool
	conn    *conn
}

type forwarded struct {
	request *transport.XRCRequest
	done    func(transport.XRCResult)
}

// Forward implements transport.XRCPeers.
func (d *domain) Forward(slot uint8, request *transport.XRCRequest, done func(transport.XRCResult)) {
	p := d.peers[slot]
	if p == nil {
		p = &peer{domain: d, slot: slot}
		d.peers[slot] = p
	}
	p.queue = append(p.queue, forwarded{request, done})
	if !p.running {
		p.running = true
		go p.run(request)
	}
}

func (p *peer) run(request *transport.XRCRequest) {
	for request != nil {
		result, err := p.call(encodeRequest(request))
		if err != nil {
			cause := fmt.Sprintf("no process of the XRC domain has the SRQ (%v): check the SRQ number that the peer was given, and that the SRQ's process is alive", err)
			result = transport.XRCResult{Syndrome: wire.NakInvalidRequest, Data: []byte(cause)}
		}
		p.locked(func() { request = p.finish(result) })
	}
}

// finish ends the oldest request, and returns the next or nil.
func (p *peer) finish(result transport.XRCResult) *transport.XRCRequest {
	oldest := p.queue[0]
	p.queue[0] = forwarded{}
	p.queue = p.queue[1:]
	if oldest.done != nil && !p.shard.Closed() {
		oldest.done(result)
	}
	if len(p.queue) == 0 {
		p.running = false
		return nil
	}
	return p.queue[0].request
}

func (p *peer) call(message []byte) (result transport.XRCResult, err error) {
	// The slot may have passed to a new process since the last call.
	if p.conn == nil || p.conn.send(message, true) != nil {
		if err := p.reconnect(); err != nil {
			return result, err
		}
		if err := p.conn.send(message, true); err != nil {
			return result, err
		}
	}
	reply, err := p.conn.receive(maxMessage)
	if err != nil {
		return result, err
	}
	return decodeResult(reply)
}

func (p *peer) reconnect() error {
	fresh, err := p.dial(p.slot)
	p.locked(func() {
		if p.conn != nil {
			p.untrack(p.conn)
		}
		p.conn = fresh
		if err == nil {
			err = p.track(fresh)
		}
	})
	return err
}
