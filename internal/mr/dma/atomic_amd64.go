package dma

// These are in assembly because the race detector sees sync/atomic.

//go:noescape
func fetchAdd(word *uint64, delta uint64) uint64

//go:noescape
func compareSwap(word *uint64, compare, swap uint64) uint64

//go:noescape
func store(word *uint64, value uint64)

// storeFence orders earlier stores, streaming ones too, before later ones.
func storeFence()
