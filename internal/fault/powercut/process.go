package powercut

import (
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
)

// volatile is what this process would lose with its power.
var volatile struct {
	sync.Mutex // guards losers
	losers     []*func(seed uint64)
}

// OnCut has lose called in an injected power cut of this process, until forget is. It must take no
// shard's lock.
func OnCut(lose func(seed uint64)) (forget func()) {
	volatile.Lock()
	defer volatile.Unlock()
	volatile.losers = append(volatile.losers, &lose)
	return func() {
		volatile.Lock()
		defer volatile.Unlock()
		volatile.losers = slices.DeleteFunc(volatile.losers, func(other *func(uint64)) bool { return other == &lose })
	}
}

// CutWithSeed is CutAll in the form that OnCut takes.
func (j *Journal) CutWithSeed(seed uint64) { j.CutAll(rand.New(rand.NewPCG(seed, 0))) }

// Now leaves in the page cache what a real cut could have left on the disk, and kills this process.
func Now(seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	volatile.Lock()
	for _, lose := range volatile.losers {
		(*lose)(random.Uint64())
	}
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	// The first process of a PID namespace ignores its own signal.
	syscall.Exit(128 + int(syscall.SIGKILL))
}
