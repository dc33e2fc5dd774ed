// Package simulation tests the verbs, the transport and the connection manager together, through
// the public API, on the simulated fabric.
package simulation
