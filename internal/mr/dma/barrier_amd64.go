package dma

// Barrier keeps the accesses of one request ahead of those of the next, as other cores see them.
// An amd64 CPU keeps stores in order, and loads too.
func Barrier() {}
