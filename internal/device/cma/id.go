// Package cma sets up connections, for package rdma, the preloaded librdmacm and rsockets alike. Like
// Linux's cma.c it stands between programs and the devices' connection managers: it binds across
// devices, lets a route choose the device, and takes QPs through their states.
//
// Every call needs the locks of all devices that the ID may use. An ID's handler runs with only the
// lock of the device that the event comes from, and may call only IDs that are on that device. So a
// wildcard listener's handler may run for several devices at once.
package cma

import (
	"net/netip"

	"github.com/softverbs/softverbs/internal/cm"
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// Devices returns the first shard of each device that an ID may use, locked. It may open them.
type Devices func() ([]*device.Shard, error)

// Only returns the Devices of a single one.
func Only(shard *device.Shard) Devices {
	return func() ([]*device.Shard, error) { return []*device.Shard{shard}, nil }
}

// Event reports a change in an ID.
type Event struct {
	cm.Event
	// Request is the new ID that a cm.Request event brings. It has no handler yet.
	Request *ID
}

// ID is a listener or one end of a connection.
type ID struct {
	// Tune, if not nil, may change the attributes with which Accept and Establish ready a QP.
	Tune func(*transport.Attributes)

	devices Devices
	space   mad.PortSpace
	handler func(Event)
	// held keeps the events of an ID that has no handler yet. A connection has only a few.
	held []Event

	options   cm.BindOptions
	afOnlySet bool
	// parts has one for each device while the ID is bound to a wildcard. Otherwise it has one at
	// most, and onDevice is then set.
	parts    []part
	onDevice bool
	// local and remote are as the program gave them, so IPv4 may be mapped into IPv6.
	local, remote netip.AddrPort
	listening     bool
	passive       bool
	// negotiated says that the peer's request or reply has come, so the path is known.
	negotiated bool
	closed     bool
}

// part is an ID of one device's connection manager.
type part struct {
	shard *device.Shard
	id    *cm.ID
}

// New returns an ID that is on no device yet.
func New(devices Devices, space mad.PortSpace) (*ID, error) {
	if _, err := cm.TypeOf(space); err != nil {
		return nil, err
	}
	return &ID{devices: devices, space: space}, nil
}

// Handle sets the function that takes the ID's events, and gives it those that have come so far.
func (id *ID) Handle(handler func(Event)) {
	held := id.held
	id.handler = handler
	id.held = nil
	for _, event := range held {
		handler(event)
	}
}

// newPart returns a part that is not yet among the ID's.
func (id *ID) newPart(shard *device.Shard) part {
	inner, _ := shard.CM.NewID(id.space) // New has checked the space.
	inner.Owner = partEvents{id, shard}
	return part{shard, inner}
}

func (p part) close() { p.id.Close(p.shard.Now()) }

// partEvents is the device.CMHandler of an ID's part.
type partEvents struct {
	*ID
	shard *device.Shard
}

func (p partEvents) HandleCM(inner cm.Event) {
	event := Event{Event: inner}
	switch inner.Kind {
	case cm.Request:
		event.Request = &ID{
			devices: Only(p.shard), space: p.space, parts: []part{{p.shard, inner.ID}}, onDevice: true,
			local: inner.ID.Local(), remote: inner.ID.Remote(), passive: true, negotiated: true,
		}
		inner.ID.Owner = partEvents{event.Request, p.shard}
	case cm.Reply:
		p.negotiated = true
	case cm.DeviceRemoved:
		if !p.onDevice {
			return // As on Linux, a wildcard carries on with the other devices.
		}
	default:
	}
	if p.handler == nil {
		p.held = append(p.held, event)
		return
	}
	p.handler(event)
}

// Space returns the ID's port space.
func (id *ID) Space() mad.PortSpace { return id.space }

// Shard returns the first shard of the ID's device, or nil if it is on none or on several.
func (id *ID) Shard() *device.Shard {
	if !id.onDevice {
		return nil
	}
	return id.parts[0].shard
}

// Local returns the ID's address, if it is bound or resolved.
func (id *ID) Local() netip.AddrPort { return id.local }

// Remote returns the peer's address, if there is one.
func (id *ID) Remote() netip.AddrPort { return id.remote }

// Passive reports whether the ID came from a listener.
func (id *ID) Passive() bool { return id.passive }

// Path returns what is known so far for setting up the QP.
func (id *ID) Path() cm.Path {
	if !id.onDevice {
		return cm.Path{}
	}
	return id.parts[0].id.Path()
}

// Close gives up the ID and its port. A handshake under way is rejected and a connection is
// disconnected. No event follows, and a listener's requests live on.
func (id *ID) Close() {
	id.closed = true
	id.held = nil
	for _, p := range id.parts {
		p.close()
	}
}
