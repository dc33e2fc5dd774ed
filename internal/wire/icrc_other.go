//go:build !amd64

package wire

func crcUpdate(crc uint32, data []byte) uint32 { return portableUpdate(crc, data) }

func crcCopy(crc uint32, dst, src []byte) uint32 { return portableCopy(crc, dst, src) }
