//go:build !amd64 && !arm64

package dma

import "sync/atomic"

// Barrier keeps the accesses of one request ahead of those of the next, as other cores see them.
func Barrier() {
	var word atomic.Uint32
	word.Add(1)
}
