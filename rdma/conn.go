package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/device/cma"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

// ConnOptions describes one side of a connection. The zero value works.
type ConnOptions struct {
	// PrivateData goes to the peer: up to 56 bytes from Dial, and 196 from Accept.
	PrivateData []byte
	// PD lets connections share regions. By default each has a domain of its own.
	PD *PD
	QueueSizes
	// QP, if not nil, is a new RC QP to connect, in place of one made from PD and QueueSizes.
	// It stays the caller's, who posts on it and polls its CQs: Do and Receive are not for it.
	QP *QP
	// ResponderOnly says that this side will post no READ, atomic or FLUSH, so the peer need keep no
	// resources for them. This side's initiator depth is then 0, and the peer refuses such a request.
	ResponderOnly bool
	// Of Tuning, the side that dials chooses MTU, Retries and TrafficClass for both.
	Tuning
}

// ErrClosed is what calls on a connection or a listener return once this side has closed it.
var ErrClosed = errs.New(syscall.ENOTCONN, "use of a closed connection or listener")

// Conn is a reliable connection, made by the connection manager as Linux's rdma_cm makes them.
type Conn struct {
	device        *Device
	qp            *QP
	ownsQP        bool
	ownsPD        bool
	local, remote netip.AddrPort
	private       []byte

	// The rest is guarded by the shard's lock.
	id          *cma.ID
	tracked     uint64
	established bool
	cause       error // why the connection has ended
	changed     device.Signal
	regions     map[*Region]struct{}
	sends       sendProgress
	receives    uint64
	received    map[uint64]Completion
}

// newConn takes over id, even when it fails.
func (d *Device) newConn(id *cma.ID, o ConnOptions) (*Conn, error) {
	c := &Conn{device: d, id: id, local: id.Local(), remote: id.Remote(), qp: o.QP}
	c.tracked = d.track(c)
	id.Tune = tuneQP
	id.Handle(c.handle)
	err := o.check()
	switch {
	case err != nil:
		c.qp = nil
	case o.QP == nil:
		err = c.makeQP(o)
	case o.QP.pd.device != d || o.QP.qp.State() != verbs.Init || o.QP.qp.Kind() != verbs.RC:
		c.qp = nil
		err = errs.Invalid("ConnOptions.QP must be a new RC QP of this device")
	}
	if err != nil {
		return nil, errors.Join(err, c.free())
	}
	c.qp.qp.OnError = c.qpFailed
	return c, nil
}

func (c *Conn) makeQP(o ConnOptions) (err error) {
	d, pd := c.device, o.PD
	if pd == nil {
		if pd, err = d.newPD(); err != nil {
			return err
		}
		c.ownsPD = true
	} else if pd.device != d {
		return errs.Invalid("ConnOptions.PD belongs to another device")
	}
	options := QPOptions{QueueSizes: o.QueueSizes}
	if options.SendCQ, err = d.newCQ(cmp.Or(o.SendDepth, defaultDepth)); err == nil {
		if options.ReceiveCQ, err = d.newCQ(cmp.Or(o.ReceiveDepth, defaultDepth)); err == nil {
			c.qp, err = pd.newQP(options)
		}
	}
	c.ownsQP = err == nil
	if err != nil {
		return errors.Join(err, c.freeQueues(pd, options.SendCQ, options.ReceiveCQ))
	}
	c.qp.ownedByConn = true
	return nil
}

func (c *Conn) freeQueues(pd *PD, cqs ...*CQ) (err error) {
	for _, cq := range cqs {
		if cq != nil {
			err = errors.Join(err, cq.free())
		}
	}
	if c.ownsPD {
		err = errors.Join(err, pd.domain.Free())
	}
	return err
}

func (c *Conn) params(o ConnOptions) cm.Params {
	resources := o.resources(c.device.shard.Caps)
	depth := resources
	if o.ResponderOnly {
		depth = 0
	}
	return cm.Params{
		QPN: c.qp.qp.Number(), PrivateData: o.PrivateData, ResponderResources: resources, InitiatorDepth: depth,
		RetryCount: retryCount(o.Retries), RNRRetryCount: retryCount(o.RNRRetries), AckTimeout: o.ackTimeoutCode(),
		TrafficClass: o.TrafficClass, MTU: o.MTU, SRQ: c.qp.qp.Sizes().ReceiveDepth == 0,
	}
}

// tuneQP grants the peer what this side's resources allow, whatever the peer has asked for.
func tuneQP(a *transport.Attributes) {
	a.RNRTimer = rnrTimer
	a.Access = cma.AccessFor(a.ResponderResources)
}

func (c *Conn) handle(event cma.Event) {
	switch event.Kind {
	case cm.Reply:
		c.private = event.PrivateData
		err := c.id.Establish(c.qp.qp)
		if err != nil {
			err = fmt.Errorf("the device can't take the peer's reply: %w", err)
		}
		c.established = err == nil
		if err != nil {
			c.end(err)
		}
	case cm.Established:
		c.established = true
	case cm.Rejected:
		c.end(&RejectedError{Reason: int(event.Reason), PrivateData: event.PrivateData, cause: event.Err})
	case cm.Unreachable, cm.ConnectError, cm.Disconnected, cm.DeviceRemoved:
		c.end(event.Err)
	}
	c.changed.Broadcast()
}

// awaitEstablished frees the connection if it fails.
func (c *Conn) awaitEstablished(ctx context.Context, err error) error {
	if err == nil {
		err = c.device.await(ctx, &c.changed, func() bool { return c.established || c.cause != nil })
	}
	if err == nil && !c.established {
		err = c.cause
	}
	if err != nil {
		_ = c.free() // nothing else can be using what it made
	}
	return err
}

func (c *Conn) qpFailed() {
	c.cause = cmp.Or(c.cause, c.qp.qp.Cause(), errs.New(syscall.ECONNABORTED, "the connection's QP was stopped"))
	if c.ownsQP {
		c.device.shard.Defer(func() { c.end(c.cause) })
	}
	c.changed.Broadcast()
}

// end stops the connection and tells the peer. What it has made stays until free.
func (c *Conn) end(cause error) {
	c.cause = cmp.Or(c.cause, cause)
	if c.qp != nil {
		c.qp.qp.Fail(cause)
	}
	c.id.Close()
	c.changed.Broadcast()
}

func (c *Conn) free() (err error) {
	if _, open := c.device.open[c.tracked]; open {
		c.end(ErrClosed)
		delete(c.device.open, c.tracked)
	}
	if c.ownsQP {
		err = c.qp.qp.Destroy()
	} else if c.qp != nil {
		c.qp.qp.OnError = nil
		c.qp.qp.OnFirstRequest = nil
	}
	for region := range c.regions {
		err = errors.Join(err, region.free())
	}
	if c.ownsQP {
		err = errors.Join(err, c.freeQueues(c.qp.pd, c.qp.sendCQ, c.qp.receiveCQ))
	}
	return err
}

// Close disconnects, and frees what the connection made, with the regions from its Register.
func (c *Conn) Close() error { return c.device.release(c.free) }

// Register is [PD.Register] in the connection's domain, for a region that Close closes too.
func (c *Conn) Register(memory []byte, access Access) (*Region, error) {
	region, err := c.qp.pd.Register(memory, access)
	if err != nil {
		return nil, err
	}
	c.device.shard.Lock()
	defer c.device.shard.Unlock()
	if c.regions == nil {
		c.regions = map[*Region]struct{}{}
	}
	c.regions[region] = struct{}{}
	region.onFree = func() { delete(c.regions, region) }
	return region, nil
}

// Wait returns why the connection has ended, once it has, or the context's error. A softverbs peer
// that is killed is noticed within 5 s, but with a real device's profile, not one that only falls silent.
func (c *Conn) Wait(ctx context.Context) error {
	return c.device.release(func() error {
		err := c.device.await(ctx, &c.changed, func() bool { return c.cause != nil })
		return cmp.Or(c.cause, err)
	})
}

// Err returns why the connection has ended, or nil if it hasn't.
func (c *Conn) Err() error { return get(c.device, func() error { return c.cause }) }

// PrivateData returns the peer's, padded with zeros to the most that it could have sent.
func (c *Conn) PrivateData() []byte { return c.private }

// LocalAddr returns this side's address.
func (c *Conn) LocalAddr() netip.AddrPort { return c.local }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// QP returns the connection's queue pair. Posting on it, and polling SendCQ and ReceiveCQ, can't be
// mixed with Do and Receive on the same queue.
func (c *Conn) QP() *QP { return c.qp }

// SendCQ returns where the QP's requests complete.
func (c *Conn) SendCQ() *CQ { return c.qp.sendCQ }

// ReceiveCQ returns where the QP's receives complete.
func (c *Conn) ReceiveCQ() *CQ { return c.qp.receiveCQ }
