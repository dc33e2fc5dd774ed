package nvmftool

import (
	"github.com/softverbs/softverbs/internal/fault/powercut"
	"github.com/softverbs/softverbs/internal/nvme/drive"
	"github.com/softverbs/softverbs/nvmf"
)

// AddVolatileCaches makes every namespace lose part of its unflushed blocks in an injected power cut.
func AddVolatileCaches(options *nvmf.TargetOptions) {
	for _, subsystem := range options.Subsystems {
		for i := range subsystem.Namespaces {
			subsystem.Namespaces[i].Wrap = func(file nvmf.Storage, info nvmf.NamespaceInfo) nvmf.Storage {
				cache := drive.NewVolatileCache(file, info.ExtendedBlockSize())
				// A block that the cache can't write is lost too.
				powercut.OnCut(func(seed uint64) { _, _ = cache.PowerCut(seed) })
				return cache
			}
		}
	}
}
