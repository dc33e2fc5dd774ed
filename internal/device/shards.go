package engine

import (
	"errors"
	"slices"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/transport"
)

// MaxShards bounds how many of an address's slots one device takes.
const MaxShards = 16

// Shards is one device whose work runs on several cores. Each shard has its own lock, link, thread
// and QPs. They share the keys and the limits, which change only between Lock and Unlock, and the
// first one's connection manager serves all.
type Shards struct {
	all  []*Device
	next int
}

// OpenShards starts a device with config.Shards of them.
func OpenShards(config Config) (*Shards, error) {
	s := new(Shards)
	for len(s.all) < max(config.Shards, 1) {
		d, err := open(config, s.all)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.all = append(s.all, d)
	}
	s.First().monitor, _ = monitor.Serve(s.describe) // the device works as well unseen
	return s, nil
}

// First returns the shard that has the connection manager, and the queues that have no QP yet.
func (s *Shards) First() *Device { return s.all[0] }

// Lock takes every shard.
func (s *Shards) Lock() {
	for _, d := range s.all {
		d.Lock()
	}
}

// Unlock releases them, the first one last, so that a QP's last ACK leaves before its disconnect.
func (s *Shards) Unlock() {
	for _, d := range slices.Backward(s.all) {
		d.Unlock()
	}
}

// CatchUp has the other shards handle the packets that wait, so that acting on a connection
// manager's message doesn't overtake them. It needs every lock.
func (s *Shards) CatchUp() {
	for _, d := range s.all[1:] {
		d.link.Park() // takes in new peers
		for steps := 0; steps < maxCatchUpSteps && d.Step(); steps++ {
			continue
		}
	}
}

// Settle is Device.Settle for all. It needs every lock.
func (s *Shards) Settle() {
	for _, d := range s.all {
		d.Settle()
	}
}

// OnEvent gives every shard's events to one function, which they may call at the same time.
func (s *Shards) OnEvent(handle func(transport.Event)) {
	for _, d := range s.all {
		d.OnEvent = handle
	}
}

// Counters returns the sum of each count, by name.
func (s *Shards) Counters() map[string]uint64 {
	sums := map[string]uint64{}
	for _, d := range s.all {
		for name, count := range d.Counters.Snapshot() {
			sums[name] += count
		}
	}
	return sums
}

// Close stops every shard.
func (s *Shards) Close() (err error) {
	for _, d := range s.all {
		err = errors.Join(err, d.Close())
	}
	return err
}
