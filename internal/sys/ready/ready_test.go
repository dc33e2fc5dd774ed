package ready

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/test/must"
)

func isReadable(f *Flag) bool {
	return must.Get(unix.Poll([]unix.PollFd{{Fd: int32(f.FD()), Events: unix.POLLIN}}, 0)) == 1
}

func TestOneLowerUndoesEveryRaise(t *testing.T) {
	var f Flag
	must.Do(f.Open())
	defer f.Close()
	f.Raise()
	f.Raise()
	if !isReadable(&f) {
		t.Error("the raised flag is not readable")
	}
	f.Lower()
	if isReadable(&f) {
		t.Error("the lowered flag is readable")
	}
}

func TestLowerReturnsThoughTheProgramHasReadTheDescriptor(t *testing.T) {
	var f Flag
	must.Do(f.Open())
	defer f.Close()
	f.Raise()
	must.Get(unix.Read(f.FD(), make([]byte, 8)))
	f.Lower()
	if !f.Blocks() || isReadable(&f) {
		t.Error("the descriptor has become readable, or has gained O_NONBLOCK")
	}
}
