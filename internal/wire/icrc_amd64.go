package wire

import "golang.org/x/sys/cpu"

const foldBlock = 16

// Package cpu reports VPCLMULQDQ only together with AVX-512, which many CPUs that have it lack.
var canFold = cpu.X86.HasAVX2 && cpu.X86.HasPCLMULQDQ && hasVPCLMULQDQ()

// foldConstants are the multipliers that icrc_amd64.s loads, two at a time.
//
//nolint:unused // the linter does not read assembly
var foldConstants = [...]uint64{
	foldFactor(1024 + 32), foldFactor(1024 - 32), // to move data 128 bytes on
	foldFactor(256 + 32), foldFactor(256 - 32), // 32 bytes
	foldFactor(128 + 32), foldFactor(128 - 32), // 16 bytes
	foldFactor(64), 0,
	0x1f7011641, 0x1db710641, // for Barrett's reduction: x^64 over the polynomial, and the polynomial
}

// foldFactor returns x^n, placed for a carry-less multiplication of bit-reversed operands.
//
//nolint:unused // only foldConstants calls it
func foldFactor(n int) uint64 {
	power := uint32(polynomialOne)
	for range n {
		power = timesX(power)
	}
	return uint64(power) << 1
}

// wordTables[n][b] is the register after the byte b and n zero bytes.
var wordTables = func() (tables [8][256]uint32) {
	for b := range 256 {
		crc := uint32(b)
		for n := range tables {
			for range 8 {
				crc = timesX(crc)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

func hasVPCLMULQDQ() bool

// fold runs size bytes, a positive multiple of foldBlock, through the register. It also copies
// them to dst, unless that is nil.
//
//go:noescape
func fold(crc uint32, dst, src *byte, size int) uint32

// crcUpdate runs data through the register.
func crcUpdate(crc uint32, data []byte) uint32 {
	switch blocks := len(data) &^ (foldBlock - 1); {
	case !canFold:
		return portableUpdate(crc, data)
	case blocks > 0:
		crc = fold(crc, nil, &data[0], blocks)
		data = data[blocks:]
	}
	return tableUpdate(crc, data)
}

func tableUpdate(crc uint32, data []byte) uint32 {
	for t := &wordTables; len(data) >= 8; data = data[8:] {
		w := le.Uint64(data) ^ uint64(crc)
		crc = t[7][byte(w)] ^ t[6][byte(w>>8)] ^ t[5][byte(w>>16)] ^ t[4][byte(w>>24)] ^
			t[3][byte(w>>32)] ^ t[2][byte(w>>40)] ^ t[1][byte(w>>48)] ^ t[0][w>>56]
	}
	for ; len(data) >= 4; data = data[4:] {
		crc ^= le.Uint32(data)
		crc = wordTables[3][byte(crc)] ^ wordTables[2][byte(crc>>8)] ^ wordTables[1][byte(crc>>16)] ^ wordTables[0][crc>>24]
	}
	for _, b := range data {
		crc = wordTables[0][byte(crc)^b] ^ crc>>8
	}
	return crc
}

// crcCopy is crcUpdate that also copies src to dst, of the same length. The caller catches faults.
//
//go:norace
func crcCopy(crc uint32, dst, src []byte) uint32 {
	if !canFold {
		return portableCopy(crc, dst, src)
	}
	blocks := len(src) &^ (foldBlock - 1)
	if blocks > 0 {
		crc = fold(crc, &dst[0], &src[0], blocks)
	}
	if blocks == len(src) {
		return crc
	}
	for i := blocks; i < len(src); i++ {
		dst[i] = src[i]
	}
	return crcUpdate(crc, dst[blocks:])
}
