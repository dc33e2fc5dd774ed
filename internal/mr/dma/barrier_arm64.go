package dma

// Barrier keeps the accesses of one request ahead of those of the next, as other cores see them.
//
// An atomic operation would not do. Before Armv8.1 it is a load and a store, between which an
// earlier store and a later one can pass each other.
func Barrier()
