package wire

import "time"

// AETH acknowledges requests, or carries a NAK for one.
type AETH []byte

// Syndrome is an AETH's verdict.
type Syndrome uint8

// The syndromes. NakRNR is combined with a timer code.
const (
	Ack               Syndrome = 0x1f // with "no credit count": receives are not advertised
	NakRNR            Syndrome = 0x20
	NakSequence       Syndrome = 0x60
	NakInvalidRequest Syndrome = 0x61
	NakAccess         Syndrome = 0x62
	NakOperation      Syndrome = 0x63
)

// Syndrome is the verdict.
func (h AETH) Syndrome() Syndrome { return Syndrome(h[0]) }

// MSN counts the messages that the responder has completed.
func (h AETH) MSN() uint32 { return be.Uint32(h) & mask24 }

// AppendAETH encodes an AETH onto b.
func AppendAETH(b []byte, syndrome Syndrome, msn uint32) []byte {
	return be.AppendUint32(b, uint32(syndrome)<<24|msn&mask24)
}

// IsAck reports a positive acknowledgement.
func (s Syndrome) IsAck() bool { return s>>5 == 0 }

// IsRNR reports "receiver not ready".
func (s Syndrome) IsRNR() bool { return s>>5 == 1 }

// RNRDelay is how long an RNR NAK asks the requester to wait. rxe has the same times in rnrnak_usec.
func (s Syndrome) RNRDelay() time.Duration {
	const unit = 10 * time.Microsecond
	code := s & 0x1f
	switch {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	}
	return 3 * unit << (code/2 - 1)
}

// Timeout decodes InfiniBand's five-bit times: 4.096 µs × 2^code.
func Timeout(code uint8) time.Duration { return 4096 * time.Nanosecond << (code & 0x1f) }
