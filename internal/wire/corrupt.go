package wire

// Corrupt flips one bit of a sealed datagram, the first from this one on that every receiver will
// notice: the ICRC leaves a few bits out, and one flip in 65,536 looks like another IPv4 ID.
func (f *Flow) Corrupt(datagram []byte, bit uint32) {
	for ; ; bit++ {
		at := &datagram[int(bit/8)%len(datagram)]
		*at ^= 1 << (bit % 8)
		if _, passes := f.Check(datagram, 0); !passes {
			return
		}
		*at ^= 1 << (bit % 8)
	}
}
