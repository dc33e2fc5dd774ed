package nvmftool

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/softverbs/softverbs/nvmf"
)

// Load is a workload for one queue.
type Load struct {
	// Size is the bytes of data in each command, without metadata.
	Size          int64
	Depth         int
	Write, Random bool
	Duration      time.Duration
}

// Result is how a Load went.
type Result struct {
	Operation     string  `json:"op"`
	Random        bool    `json:"random"`
	Size          int64   `json:"size"`
	Depth         int     `json:"depth"`
	Commands      int64   `json:"ops"`
	Seconds       float64 `json:"seconds"`
	IOPS          float64 `json:"ops_per_s"`
	GbitPerSecond float64 `json:"gbit_per_s"`
	// MeanLatency follows from the depth and the rate, by Little's law.
	MeanLatency float64 `json:"mean_us"`
}

// Measure keeps Depth commands in flight for the Duration, or until the context ends.
func Measure(ctx context.Context, host *nvmf.Host, namespace *nvmf.Namespace, load Load) (Result, error) {
	ios, err := load.commands(host.Controller(), namespace.Info())
	if err != nil {
		return Result{}, err
	}
	blocks := uint64(ios[0].Blocks)
	places := namespace.Info().Blocks / blocks
	place := uint64(0)
	aim := func(io *nvmf.IO) {
		if load.Random {
			place = rand.Uint64N(places)
		}
		io.LBA = place * blocks
		io.RefTag = uint32(place * blocks)
		place = (place + 1) % places
	}
	for i := range ios {
		aim(&ios[i])
	}
	r := Result{Operation: ios[0].Op.String(), Random: load.Random, Size: load.Size, Depth: load.Depth}
	start := time.Now()
	timed, cancel := context.WithTimeout(ctx, load.Duration)
	defer cancel()
	err = namespace.Run(ctx, ios, func(io *nvmf.IO) bool {
		r.Commands++
		aim(io)
		return timed.Err() == nil
	})
	if err != nil && (ctx.Err() == nil || r.Commands == 0) {
		return r, err
	}
	r.Seconds = time.Since(start).Seconds()
	r.IOPS = float64(r.Commands) / r.Seconds
	r.GbitPerSecond = r.IOPS * float64(load.Size) * 8e-9
	r.MeanLatency = 1e6 * float64(load.Depth) / r.IOPS
	return r, nil
}

func (l Load) commands(controller nvmf.ControllerInfo, info nvmf.NamespaceInfo) ([]nvmf.IO, error) {
	model := nvmf.IO{Op: nvmf.Read}
	if l.Write {
		model.Op = nvmf.Write
	}
	if info.Protection != 0 {
		model.Flags = nvmf.PRACT | nvmf.CheckGuard
	}
	stride := info.TransferSize(model.Flags)
	switch most := min(int64(controller.MaxTransfer/stride*info.BlockSize), info.Size()); {
	case l.Size <= 0 || l.Size%int64(info.BlockSize) != 0 || l.Size > most:
		return nil, fmt.Errorf("size %d must be a multiple of the block size, %d, and at most %d: give one like 4k", l.Size, info.BlockSize, most)
	case l.Depth < 1 || l.Depth > controller.QueueDepth:
		return nil, fmt.Errorf("depth %d must be from 1 to the target's %d", l.Depth, controller.QueueDepth)
	case l.Duration <= 0:
		return nil, fmt.Errorf("duration %v must be positive", l.Duration)
	}
	model.Blocks = uint32(l.Size / int64(info.BlockSize))
	ios := make([]nvmf.IO, l.Depth)
	for i := range ios {
		ios[i] = model
		ios[i].Data = make([]byte, int(model.Blocks)*stride)
		_, _ = cryptorand.Read(ios[i].Data) // Reading random bytes never fails.
	}
	return ios, nil
}
