package t10dif

// SumFromOnes is Sum for a register that starts as all ones, which mlx5dv offers beside zero.
func (g Guard) SumFromOnes(data []byte) uint16 {
	const ones = 0xFFFF
	if g == GuardCRC {
		return updateCRC(ones, data)
	}
	// In ones' complement that adds a negative zero, which shows only if the data are all zeros.
	if sum := IPChecksum(data); sum != ones {
		return sum
	}
	return 0
}
