// Package bridge lets this module's own packages pass between an engine and its public face,
// which package rdma doesn't show. Package rdma sets the functions; the values are *rdma.Device.
package bridge

import "github.com/softverbs/softverbs/internal/engine"

var (
	// Wrap gives an engine its public face.
	Wrap func(*engine.Device) any
	// Engine returns the engine behind one.
	Engine func(any) *engine.Device
)
