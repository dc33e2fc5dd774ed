package t10dif

import (
	"encoding/binary"
	"math/bits"
)

// Guard is a way to compute a block's checksum.
type Guard uint8

// The guards.
const (
	GuardCRC Guard = iota // CRC-16/T10-DIF
	GuardIP               // the Internet checksum
)

// Sum returns the guard of data.
func (g Guard) Sum(data []byte) uint16 {
	if g == GuardIP {
		return IPChecksum(data)
	}
	return CRC(data)
}

const polynomial = 0x8BB7

// crcTables[n][b] is the CRC of byte b followed by n zeros.
var crcTables = func() (tables [16][256]uint16) {
	for b := range 256 {
		crc := uint16(b) << 8
		for n := range tables {
			for range 8 {
				crc = crc<<1 ^ polynomial*(crc>>15)
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// CRC returns the CRC-16/T10-DIF of data.
func CRC(data []byte) uint16 { return updateCRC(0, data) }

func updateCRC(crc uint16, p []byte) uint16 {
	t := &crcTables
	for ; len(p) >= 16; p = p[16:] {
		crc = t[13][p[2]] ^ t[12][p[3]] ^ t[11][p[4]] ^ t[10][p[5]] ^ t[9][p[6]] ^ t[8][p[7]] ^ t[7][p[8]] ^
			t[6][p[9]] ^ t[5][p[10]] ^ t[4][p[11]] ^ t[3][p[12]] ^ t[2][p[13]] ^ t[1][p[14]] ^ t[0][p[15]] ^
			t[15][p[0]^byte(crc>>8)] ^ t[14][p[1]^byte(crc)]
	}
	for _, b := range p {
		crc = crc<<8 ^ t[0][b^byte(crc>>8)]
	}
	return crc
}

// IPChecksum returns the checksum of RFC 1071.
func IPChecksum(data []byte) uint16 {
	var sum, carry uint64
	for ; len(data) >= 8; data = data[8:] {
		sum, carry = bits.Add64(sum, binary.BigEndian.Uint64(data), carry)
	}
	var last [8]byte
	copy(last[:], data)
	sum, carry = bits.Add64(sum, binary.BigEndian.Uint64(last[:]), carry)
	sum = sum>>32 + sum&0xFFFFFFFF + carry
	for sum > 0xFFFF {
		sum = sum>>16 + sum&0xFFFF
	}
	return ^uint16(sum)
}
