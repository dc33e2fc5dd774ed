package check

import "math/bits"

// bufferPool keeps the checker's copies from churning the heap. Its sizes are powers of two.
type bufferPool struct {
	free  [bits.UintSize][][]byte
	bytes int
}

const maxPooledBytes = 32 << 20

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

// get returns size bytes, which hold anything.
func (p *bufferPool) get(size int) []byte {
	class := sizeClass(size)
	last := len(p.free[class]) - 1
	if last < 0 {
		return make([]byte, size, 1<<class)
	}
	buffer := p.free[class][last]
	p.free[class][last] = nil
	p.free[class] = p.free[class][:last]
	p.bytes -= cap(buffer)
	return buffer[:size]
}

func (p *bufferPool) put(buffer []byte) {
	if p.bytes+cap(buffer) <= maxPooledBytes {
		class := sizeClass(cap(buffer))
		p.free[class] = append(p.free[class], buffer)
		p.bytes += cap(buffer)
	}
}
