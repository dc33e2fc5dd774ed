package nvmf

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/softverbs/softverbs/test/must"
)

func BenchmarkCachedReads(b *testing.B) {
	const imageSize, depth = 64 << 20, 32
	for _, mode := range []string{offloaded, software} {
		for _, size := range []int{4 << 10, 128 << 10} {
			b.Run(fmt.Sprintf("%s/%d", mode, size), func(b *testing.B) {
				r := newRig(b, mode)
				image := r.image("disk")
				image.Size = imageSize
				_, n := r.serve(image).connect(HostOptions{})
				must.Get(n.WriteAt(noise(1, imageSize), 0))
				ios, left := make([]IO, depth), b.N
				for i := range ios {
					ios[i] = IO{Blocks: uint32(size / 512), Data: make([]byte, size)}
				}
				b.SetBytes(int64(size))
				b.ReportAllocs()
				b.ResetTimer()
				must.Do(n.Run(b.Context(), ios, func(io *IO) bool {
					io.LBA = rand.Uint64N(uint64(imageSize/size)) * uint64(io.Blocks)
					left = left - 1
					return left >= depth
				}))
				b.StopTimer()
			})
		}
	}
}
