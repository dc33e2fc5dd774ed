// Package conformance tests the verbs, the transport and the connection manager together, through
// the public API. What doesn't need virtual time or a tap on the wire runs on every link: the
// simulated one, UDP with and without segmentation offload, and shared memory.
package conformance
