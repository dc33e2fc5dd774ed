// Package rdmatest runs RDMA code in a simulated fabric: the real transport and connection manager
// on a network that loses, delays, reorders, duplicates and damages packets, in virtual time.
//
// Everything follows from one seed. A failing test prints it, and the same seed replays the run
// exactly:
//
//	SOFTVERBS_SEED=12345 go test -run TestMine
//
// For that, the fabric runs one goroutine at a time, and switches only where a call of package rdma
// or of the fabric waits. So start goroutines with [Host.Go] or [Fabric.Go], tell the time with
// [Fabric.Now], [Fabric.Sleep] and [Fabric.WithTimeout], and don't block on channels, mutexes or the
// real clock. For code that does, such as package nvmf, [RunConcurrent] gives up exact replay.
//
// A [Cluster] gives real processes the same commands as a simulated fabric takes.
package rdmatest
