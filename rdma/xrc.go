package rdma

import (
	"os"
	"runtime"

	"github.com/softverbs/softverbs/internal/device/xrcd"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

// XRCDomain is the receiving side of extended reliable connections (XRC). A peer's QP of the
// transport [XRC] connects to one of the domain's targets, and each of its requests then names one of
// the domain's SRQs with [Request.ToSRQ]. So one connection reaches every process on a host.
type XRCDomain struct {
	device  *Device
	handle  *xrcd.Handle
	tracked uint64
}

// OpenXRCDomain opens the domain that a file stands for, and makes it if there is none. Every device
// of this user at the same address that opens the file shares the domain. With a nil file it makes a
// domain for this device alone.
func (d *Device) OpenXRCDomain(file *os.File) (*XRCDomain, error) {
	defer runtime.KeepAlive(file)
	fd := xrcd.NoFile
	if file != nil {
		fd = int(file.Fd())
		if fd == xrcd.NoFile {
			return nil, errs.Invalid("the XRC domain's file is closed")
		}
	}
	return create(d, func() (*XRCDomain, error) {
		handle, err := xrcd.Open(d.shard, fd, os.O_CREATE)
		if err != nil {
			return nil, err
		}
		x := &XRCDomain{device: d, handle: handle}
		x.tracked = d.track(x)
		return x, nil
	})
}

func (x *XRCDomain) end(error) { x.handle.Shutdown() }

// Close gives up the domain. It ends when no device has it open or has a target in it.
func (x *XRCDomain) Close() error {
	return x.device.release(func() error {
		err := x.handle.Close()
		if err == nil {
			delete(x.device.open, x.tracked)
		}
		return err
	})
}

// NewSRQ is [PD.NewSRQ] for an SRQ of the domain, whose receives complete on cq. A request that names
// it can use the keys of pd.
func (x *XRCDomain) NewSRQ(pd *PD, cq *CQ, depth, sges int) (*SRQ, error) {
	if pd == nil || cq == nil || pd.device != x.device {
		return nil, errs.Invalid("an XRC SRQ needs a PD and a CQ of its domain's device")
	}
	return create(x.device, func() (*SRQ, error) {
		inner, err := x.handle.NewSRQ(pd.domain, cq.cq, depth, sges)
		if err != nil {
			return nil, err
		}
		s := &SRQ{pd: pd, srq: inner}
		inner.Owner = s
		return s, nil
	})
}

// Number returns the number by which [Request.ToSRQ] names an SRQ of an [XRCDomain], or 0 for another.
func (s *SRQ) Number() uint32 { return uint32(s.srq.Number()) }

// ToSRQ says which SRQ at the peer a request on an [XRC] QP is for. WRITEs, READs and atomics need
// one too, since its protection domain is the one that their key must belong to.
func (r Request) ToSRQ(number uint32) Request {
	r.work.SRQ = wire.SRQN(number)
	return r
}

// XRCTarget is the QP at the receiving end of an XRC connection. It has no queues of its own.
type XRCTarget struct {
	device *Device
	target *xrcd.Target
}

func (t *XRCTarget) raise(event verbs.EventType) {
	t.device.pushEvent(Event{Type: EventType(event), Target: t})
}

// NewTarget makes a target, in the state Init.
func (x *XRCDomain) NewTarget() (*XRCTarget, error) {
	t := &XRCTarget{device: x.device}
	if err := x.device.do(func() (err error) {
		t.target, err = x.handle.NewTarget(t.raise)
		return err
	}); err != nil {
		return nil, err
	}
	return t, t.step(transport.Attributes{State: verbs.Init, Port: 1}, verbs.Reset, 0)
}

// OpenTarget returns a hold on a target of the domain that any device has made. The target lasts until
// every hold is closed, or until the device that made it is. Then the others get EventQPFatal.
func (x *XRCDomain) OpenTarget(number uint32) (*XRCTarget, error) {
	t := &XRCTarget{device: x.device}
	var err error
	if t.target, err = x.handle.OpenTarget(wire.QPN(number), t.raise); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *XRCTarget) step(a transport.Attributes, from verbs.State, also verbs.Mask) error {
	_, err := t.target.Modify(a, transport.Required(verbs.XRCReceive, from, a.State)|also)
	return err
}

// Number returns the QP number, to which the peer connects.
func (t *XRCTarget) Number() uint32 { return uint32(t.target.Number()) }

// Connect readies a new target for one peer's XRC QP. It then stays in ReadyToReceive, where its first
// request raises EventEstablished.
func (t *XRCTarget) Connect(p Path) error {
	if err := p.check(); err != nil {
		return err
	}
	a := get(t.device, func() transport.Attributes { return p.attributes(t.device.shard) })
	a.State = verbs.ReadyToReceive
	return t.step(a, verbs.Init, verbs.SetAccess)
}

// State returns the target's state. That may take a call to the device that made it.
func (t *XRCTarget) State() (State, error) {
	a, err := t.target.Query()
	return State(a.State), err
}

// Close gives up this hold on the target.
func (t *XRCTarget) Close() error {
	return t.device.release(func() error {
		t.target.Close()
		return nil
	})
}
