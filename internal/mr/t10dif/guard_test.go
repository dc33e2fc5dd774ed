package t10dif

import (
	"math/rand/v2"
	"testing"
)

func randomBytes(seed byte, length int) []byte {
	b := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func TestGuardsMatchPublishedValues(t *testing.T) {
	if got := CRC([]byte("123456789")); got != 0xD0DB {
		t.Errorf("CRC-16/T10-DIF check value is %#x", got)
	}
	// The example in RFC 1071, whose sum is 0xDDF2.
	if got := IPChecksum([]byte{0x00, 0x01, 0xF2, 0x03, 0xF4, 0xF5, 0xF6, 0xF7}); got != ^uint16(0xDDF2) {
		t.Errorf("IP checksum is %#x", got)
	}
}

func TestGuardsMatchTheirDefinitionsAtEveryLength(t *testing.T) {
	data := randomBytes(1, 4200)
	for i := 600; i < 900; i++ {
		data[i] = 0xFF
	}
	var crc uint16
	var sum uint32
	for length := 0; length < len(data); length++ {
		if CRC(data[:length]) != crc || IPChecksum(data[:length]) != ^uint16(sum) {
			t.Fatalf("length %d: got %#x and %#x, want %#x and %#x", length, CRC(data[:length]), IPChecksum(data[:length]), crc, ^uint16(sum))
		}
		for bit := 7; bit >= 0; bit-- {
			if feedback := byte(crc>>15) ^ data[length]>>bit&1; feedback == 1 {
				crc = crc<<1 ^ 0x8BB7
			} else {
				crc <<= 1
			}
		}
		sum += uint32(data[length]) << (8 * (1 - length%2))
		sum = sum>>16 + sum&0xFFFF
	}
}

func BenchmarkGuard(b *testing.B) {
	data := randomBytes(1, 4096)
	for name, guard := range map[string]Guard{"CRC": GuardCRC, "IP": GuardIP} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				guard.Sum(data)
			}
		})
	}
}
