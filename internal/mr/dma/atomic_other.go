//go:build !amd64

package dma

import "sync/atomic"

func fetchAdd(word *uint64, delta uint64) uint64 { return atomic.AddUint64(word, delta) - delta }

func compareSwap(word *uint64, compare, swap uint64) uint64 {
	for {
		if found := atomic.LoadUint64(word); found != compare || atomic.CompareAndSwapUint64(word, compare, swap) {
			return found
		}
	}
}

func store(word *uint64, value uint64) { atomic.StoreUint64(word, value) }

// storeFence orders earlier stores before later ones.
func storeFence() { Barrier() }
