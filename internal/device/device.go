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
	shards  []*Shard
	network *network
	// next is the shard for the next QP whose queues are new. It needs every lock.
	next int
	// monitorName is where the device answers other processes.
	monitorName string
	// ListObjects, if not nil, adds the front end's own objects to the device's resources, and may
	// complete those. Setting it and calling it need every lock.
	ListObjects func([]monitor.Resource) []monitor.Resource
}

// Open starts a device with as many shards as the configuration asks for.
func Open(config Config) (*Device, error) {
	network, host, err := openNetwork(config)
	if err != nil {
		return nil, err
	}
	d := &Device{network: network, monitorName: monitor.NewName()}
	addresses, port := network.addresses(host), network.newPort(host)
	for len(d.shards) < max(config.Shards, 1) {
		shard, err := d.openShard(config, addresses, port)
		if err != nil {
			if len(d.shards) == 0 {
				network.close() // Otherwise the first shard does.
			}
			return nil, errors.Join(err, d.Close())
		}
		d.shards = append(d.shards, shard)
	}
	d.watchNetwork()
	d.First().monitor, _ = monitor.Serve(d.monitorName, d.describe, d.resources) // the device works as well unseen
	for _, opened := range d.First().opened {
		opened(d)
	}
	return d, nil
}

// First returns the shard that has the connection manager, and the queues that have no QP yet.
func (d *Device) First() *Shard { return d.shards[0] }

// Lock takes every shard.
func (d *Device) Lock() {
	for _, shard := range d.shards {
		shard.Lock()
	}
}

// Unlock releases them, the first one last, so that a QP's last ACK leaves before its disconnect.
func (d *Device) Unlock() {
	for _, shard := range slices.Backward(d.shards) {
		shard.Unlock()
	}
}

// UnlockQuietly is Unlock for a caller that has queued nothing to send.
func (d *Device) UnlockQuietly() {
	for _, shard := range slices.Backward(d.shards) {
		shard.UnlockQuietly()
	}
}

// CatchUp has the other shards handle the packets that wait, so that acting on a connection
// manager's message doesn't overtake them. It needs every lock.
func (d *Device) CatchUp() {
	for _, shard := range d.shards[1:] {
		shard.link.Park() // takes in new peers
		for steps := 0; steps < maxCatchUpSteps && shard.Step(); steps++ {
			continue
		}
	}
}

// FlushAcks is Shard.FlushAcks for every shard. It needs every lock.
func (d *Device) FlushAcks() {
	for _, shard := range d.shards {
		shard.FlushAcks()
	}
}

// OnEvent gives every shard's events to one function, which they may call at the same time.
func (d *Device) OnEvent(handle func(transport.Event)) {
	for _, shard := range d.shards {
		shard.OnEvent = handle
	}
}

// Counters returns the sum of each count, by name.
func (d *Device) Counters() map[string]uint64 {
	sums := map[string]uint64{}
	for _, shard := range d.shards {
		for name, count := range shard.Counters.Snapshot() {
			sums[name] += count
		}
	}
	return sums
}

// Close stops every shard.
func (d *Device) Close() (err error) {
	for _, shard := range d.shards {
		err = errors.Join(err, shard.Close())
	}
	return err
}
