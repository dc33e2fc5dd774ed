package device

import (
	"errors"
	"slices"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/transport"
)

// MaxShards bounds how many of an address's slots one device takes.
const MaxShards = 16

// Device is one device whose work runs on several cores. Each shard has its own lock, link, thread
// and QPs. They share the keys and the limits, which change only between Lock and Unlock, and the
// first one's connection manager serves all.
type Device struct {
	shards []*Shard
	next   int
}

// Open starts a device with config.Shards of them.
func Open(config Config) (*Device, error) {
	s := new(Device)
	for len(s.shards) < max(config.Shards, 1) {
		d, err := openShard(config, s.shards)
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.shards = append(s.shards, d)
	}
	s.First().monitor, _ = monitor.Serve(s.describe) // the device works as well unseen
	return s, nil
}

// First returns the shard that has the connection manager, and the queues that have no QP yet.
func (s *Device) First() *Shard { return s.shards[0] }

// Lock takes every shard.
func (s *Device) Lock() {
	for _, d := range s.shards {
		d.Lock()
	}
}

// Unlock releases them, the first one last, so that a QP's last ACK leaves before its disconnect.
func (s *Device) Unlock() {
	for _, d := range slices.Backward(s.shards) {
		d.Unlock()
	}
}

// CatchUp has the other shards handle the packets that wait, so that acting on a connection
// manager's message doesn't overtake them. It needs every lock.
func (s *Device) CatchUp() {
	for _, d := range s.shards[1:] {
		d.link.Park() // takes in new peers
		for steps := 0; steps < maxCatchUpSteps && d.Step(); steps++ {
			continue
		}
	}
}

// FlushAcks is Device.Settle for all. It needs every lock.
func (s *Device) FlushAcks() {
	for _, d := range s.shards {
		d.FlushAcks()
	}
}

// OnEvent gives every shard's events to one function, which they may call at the same time.
func (s *Device) OnEvent(handle func(transport.Event)) {
	for _, d := range s.shards {
		d.OnEvent = handle
	}
}

// Counters returns the sum of each count, by name.
func (s *Device) Counters() map[string]uint64 {
	sums := map[string]uint64{}
	for _, d := range s.shards {
		for name, count := range d.Counters.Snapshot() {
			sums[name] += count
		}
	}
	return sums
}

// Close stops every shard.
func (s *Device) Close() (err error) {
	for _, d := range s.shards {
		err = errors.Join(err, d.Close())
	}
	return err
}
