package dma

import "golang.org/x/sys/cpu"

// vectorsFrom is where the runtime's memmove turns to REP MOVSB, which is two to three times slower
// than a vector loop on memory that another core has just touched.
const vectorsFrom = 2048

// moveVectors copies at least 128 bytes that don't overlap.
//
//go:noescape
func moveVectors(dst, src *byte, size int)

func moveLong(dst, src []byte, size int) (moved bool) {
	apart := Address(dst)-Address(src) >= uint64(size) && Address(src)-Address(dst) >= uint64(size)
	moved = cpu.X86.HasAVX2 && apart
	if moved {
		moveVectors(&dst[0], &src[0], size)
	}
	return moved
}

// streamVectors copies whole cache lines to an aligned dst.
//
//go:noescape
func streamVectors(dst, src *byte, size int)

// Stream is Move past the caches, for memory that doesn't overlap and that a distant core will read.
func Stream(dst, src []byte) {
	const line = 64
	lines := min(len(dst), len(src)) &^ (line - 1)
	if lines > 0 && cpu.X86.HasAVX2 && Address(dst)%line == 0 {
		streamVectors(&dst[0], &src[0], lines)
		dst = dst[lines:]
		src = src[lines:]
	}
	Move(dst, src)
}
