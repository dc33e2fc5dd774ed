// Package bridge lets this module's own packages reach what the public ones don't show. Packages
// rdma and rdmatest set the functions.
package bridge

import (
	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/fault/sim"
	"github.com/softverbs/softverbs/internal/verbs"
)

var (
	// Wrap gives a shard its public face, an *rdma.Device.
	Wrap func(*device.Shard) any
	// Shard returns the shard behind an *rdma.Device.
	Shard func(any) *device.Shard
	// Caps checks and converts an *rdma.Capabilities; a nil one is the default.
	Caps func(any) (verbs.Caps, error)
	// Network returns the network of an *rdmatest.Fabric.
	Network func(any) *sim.Network
)
