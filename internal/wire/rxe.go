package wire

import (
	"encoding/binary"
	"hash/crc32"
)

// Linux's Soft-RoCE (6.12) gives a FLUSH the wrong ICRC, sending and receiving: its opcode table
// has no payload offset for FLUSH, so the CRC runs on over the headers a second time. These convert
// a sealed FLUSH between that ICRC and the standard one.

// FlushSize is the length of a FLUSH with its ICRC.
const FlushSize = BTHSize + FETHSize + RETHSize + ICRCSize

// IsFlush reports whether a datagram has the opcode and length of a FLUSH.
func IsFlush(datagram []byte) bool {
	return len(datagram) == FlushSize && BTH(datagram).Opcode() == Flush
}

// ToRxeICRC turns a FLUSH's standard ICRC into rxe's.
func ToRxeICRC(datagram []byte) {
	headers, icrc := datagram[:FlushSize-ICRCSize], datagram[FlushSize-ICRCSize:]
	binary.LittleEndian.PutUint32(icrc, crc32.Update(binary.LittleEndian.Uint32(icrc), crc32.IEEETable, headers))
}

// FromRxeICRC undoes ToRxeICRC, by running the CRC backwards.
func FromRxeICRC(datagram []byte) {
	headers, icrc := datagram[:FlushSize-ICRCSize], datagram[FlushSize-ICRCSize:]
	state := ^binary.LittleEndian.Uint32(icrc)
	for i := len(headers) - 1; i >= 0; i-- {
		for range 8 {
			if state>>31 == 0 {
				state <<= 1
			} else {
				state = (state^crc32.IEEE)<<1 | 1
			}
		}
		state ^= uint32(headers[i])
	}
	binary.LittleEndian.PutUint32(icrc, ^state)
}
