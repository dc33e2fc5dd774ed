//go:build !amd64

package dma

import "math"

const vectorsFrom = math.MaxInt

func moveLong(_, _ []byte, _ int) (moved bool) { return false }

// Stream is Move, which on amd64 can go past the caches.
func Stream(dst, src []byte) { Move(dst, src) }
