package wire

import "math/bits"

// IsMTU says whether a path MTU can have this many bytes.
func IsMTU(bytes int) bool { return bytes >= MinMTU && bytes <= MaxMTU && bytes&(bytes-1) == 0 }

// MTUCode returns InfiniBand's code for a path MTU: 1 for 256 bytes, up to 5 for 4096.
func MTUCode(bytes int) uint8 { return uint8(bits.Len(uint(bytes) >> 8)) }

// MTUBytes returns the path MTU that a code stands for, or 0 if it stands for none.
func MTUBytes(code uint8) int {
	if code < 1 || code > 5 {
		return 0
	}
	return 128 << code
}
