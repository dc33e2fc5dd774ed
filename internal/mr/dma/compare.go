package dma

import (
	"bytes"
	"runtime/debug"
)

// FirstDifference returns the index of the first byte of memory that differs from want, and that
// byte. The index is len(want) if there is none.
func FirstDifference(memory, want []byte) (index int, found byte, err error) {
	defer Catch(debug.SetPanicOnFault(true), &err)
	return firstDifference(memory, want)
}

//go:norace
func firstDifference(memory, want []byte) (index int, found byte, err error) {
	if bytes.Equal(memory[:len(want)], want) {
		return len(want), 0, nil
	}
	for i := range want {
		if found := memory[i]; found != want[i] {
			return i, found, nil
		}
	}
	return len(want), 0, nil // Another thread has changed it back.
}
