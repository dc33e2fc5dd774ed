package cm

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
	"github.com/softverbs/softverbs/internal/wire/mad"
)

// A request that finds no listener is made again, after pauses that double and add up to a quarter
// of a second. A card takes milliseconds to make a QP, and programs such as perftest count on that
// time for their server to start listening.
const (
	maxSearches      = 8
	firstSearchPause = time.Millisecond
)

// search is an active ID's search for a listener.
type search struct {
	ways []Way
	// privateData is the application's, for each new request.
	privateData []byte
	repeats     int
	// paused says that the ID's timer is to start the next request, not to repeat the last.
	paused bool
}

// unheardRequests holds the latest REQs that found no listener. A late copy of one must not reach a
// listener that has started since: its sender has gone on to a new request, which would then be stale.
type unheardRequests struct {
	recent [256]struct {
		key   remoteKey
		until time.Duration
	}
	// next is the one to be replaced.
	next uint8
}

func (u *unheardRequests) add(key remoteKey, now time.Duration) {
	const longestDelay = 10 * time.Second
	u.recent[u.next].key = key
	u.recent[u.next].until = now + longestDelay
	u.next++
}

func (u *unheardRequests) has(key remoteKey, now time.Duration) bool {
	for i := range u.recent {
		if now < u.recent[i].until && u.recent[i].key == key {
			return true
		}
	}
	return false
}

// sendRequest sends a new REQ or SIDR request, under a new communication ID so that copies of an
// answer to an earlier one miss it.
func (id *ID) sendRequest(now time.Duration) {
	m := id.manager
	m.register(id)
	id.ids.Remote = 0
	id.search.paused = false
	switch {
	case id.presence(id.path.Way) == link.Gone:
		id.foundNoListener(now)
	case id.path.Type == UD:
		req := &mad.SIDRREQ{RequestID: id.ids.Local, PKey: wire.DefaultPKey, Service: id.space.Service(id.remote.Port())}
		id.putRequestData(req.Private[:])
		id.sendUntilAnswered(now, req, firstSIDRRetry)
	default:
		req := id.request
		req.LocalID = id.ids.Local
		req.MTU = id.path.MTU
		req.LocalGID = mad.GID(id.path.Source)
		req.RemoteGID = mad.GID(id.path.Dest)
		id.putRequestData(req.Private[:])
		id.sendUntilAnswered(now, req, firstRetry)
	}
}

// putRequestData names the application's addresses where link.Requested will believe them.
func (id *ID) putRequestData(private []byte) {
	header := mad.IPHeader{Source: netip.AddrPortFrom(id.path.Source, id.local.Port()), Dest: id.path.Dest}
	if dest := id.remote.Addr(); link.Requested(id.path.Source, id.path.Dest, dest) != id.path.Dest {
		header = mad.IPHeader{Source: netip.AddrPortFrom(dest, id.local.Port()), Dest: dest}
	}
	header.Put(private)
	copy(private[mad.IPHeaderSize:], id.search.privateData)
}

func (id *ID) presence(way Way) link.Presence {
	return id.manager.config.Host.Presence(way.Dest, wire.ManagementQP)
}

// foundNoListener pauses before the next request, or else gives the outcome that a host without a
// listener gives on Linux.
func (id *ID) foundNoListener(now time.Duration) {
	s := &id.search
	if s.repeats < maxSearches {
		id.manager.register(id) // Further copies of the answer must not count.
		id.manager.timers.set(&id.timer, now+firstSearchPause<<s.repeats)
		s.repeats++
		s.paused = true
		return
	}
	if id.path.Type == UD {
		id.finish(now, Event{
			Kind: Unreachable, Status: mad.SIDRNoListener, PrivateData: make([]byte, maxUDReplyData),
			Err: errs.New(syscall.ECONNREFUSED, "%v refused the lookup: %v", id.remote, mad.SIDRNoListener),
		})
		return
	}
	id.finish(now, rejection(&mad.REJ{Reason: mad.ReasonNoListener}))
}

// searchAgain asks by the first way at every other turn, and in between by the others that lead to
// a device.
func (id *ID) searchAgain(now time.Duration) {
	s := &id.search
	id.path.Way = s.ways[0]
	if s.repeats%2 == 1 {
		others := slices.DeleteFunc(slices.Clone(s.ways[1:]), func(way Way) bool { return id.presence(way) != link.Present })
		if len(others) > 0 {
			id.path.Way = others[s.repeats/2%len(others)]
		}
	}
	id.sendRequest(now)
}
