package wire

import (
	"hash/crc32"
	"sync"

	"github.com/softverbs/softverbs/internal/mr/dma"
)

// A CRC register is a polynomial modulo CRC-32's, with x^0 in its top bit. Registers here are
// bare, without the inversions at each end of a checksum.
const polynomialOne = 1 << 31

func timesX(a uint32) uint32 { return a>>1 ^ -(a&1)&crc32.IEEE }

func overX(a uint32) uint32 { return (a^-(a>>31)&crc32.IEEE)<<1 | a>>31 }

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= -(a >> 31) & b
		b = timesX(b)
	}
	return product
}

// rewindWords covers the largest packet in one multiplication.
const rewindWords = (prefixSize + MaxHeaderSize + MaxMTU) / 4

// rewindFactors holds x^(-32n) at n.
var rewindFactors = sync.OnceValue(func() *[rewindWords + 1]uint32 {
	var factors [rewindWords + 1]uint32
	factor := uint32(polynomialOne)
	for n := range factors {
		factors[n] = factor
		for range 32 {
			factor = overX(factor)
		}
	}
	return &factors
})

// crcRewind returns the register that becomes crc after that many zero bytes.
func crcRewind(crc uint32, bytes int) uint32 {
	for range bytes % 4 * 8 {
		crc = overX(crc)
	}
	for words := bytes / 4; words > 0; words -= rewindWords {
		crc = multiply(crc, rewindFactors()[min(words, rewindWords)])
	}
	return crc
}

func portableUpdate(crc uint32, data []byte) uint32 {
	return ^crc32.Update(^crc, crc32.IEEETable, data)
}

// portableCopy avoids the built-in copy, which the race detector sees even under go:norace.
func portableCopy(crc uint32, dst, src []byte) uint32 {
	dma.Move(dst, src)
	return crcUpdate(crc, dst)
}
