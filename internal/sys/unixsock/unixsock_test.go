package unixsock

import (
	"crypto/rand"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/test/must"
)

// expectNoLeak fails a test that ends with more descriptors than it has now.
func expectNoLeak(t *testing.T) {
	count := func() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }
	before := count()
	t.Cleanup(func() {
		if after := count(); after != before {
			t.Errorf("%d descriptors were open before, and %d after", before, after)
		}
	})
}

func newPair(t *testing.T) (first, second int) {
	expectNoLeak(t)
	first, second, err := Pair(unix.SOCK_SEQPACKET)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { fds.Close(first, second) })
	return first, second
}

func newListener(t *testing.T) (listener int, name string) {
	expectNoLeak(t)
	name = "@softverbs/test/" + rand.Text()
	listener = must.Get(Listen(unix.SOCK_STREAM, name, 4))
	t.Cleanup(func() { fds.Close(listener) })
	return listener, name
}

func inode(t *testing.T, fd int) uint64 {
	var status unix.Stat_t
	if err := unix.Fstat(fd, &status); err != nil {
		t.Fatal(err)
	}
	return status.Ino
}

func TestDescriptorsArriveInOrderAndCloseOnExec(t *testing.T) {
	sender, receiver := newPair(t)
	if err := Send(sender, []byte("hi"), receiver, sender); err != nil {
		t.Fatal(err)
	}
	for _, read := range []func(int, []byte) (int, []int, error){Peek, Peek, Receive} {
		data := make([]byte, 8)
		n, got, err := read(receiver, data)
		if err != nil || string(data[:n]) != "hi" || len(got) != 2 {
			t.Fatalf("got %q with descriptors %v: %v", data[:n], got, err)
		}
		if inode(t, got[0]) != inode(t, receiver) || inode(t, got[1]) != inode(t, sender) {
			t.Error("other descriptors arrived than were sent")
		}
		if must.Get(unix.FcntlInt(uintptr(got[1]), unix.F_GETFD, 0)) != unix.FD_CLOEXEC {
			t.Error("a received descriptor would survive exec")
		}
		fds.Close(got...)
	}
	if _, _, err := Receive(receiver, make([]byte, 8)); !errors.Is(err, unix.EAGAIN) {
		t.Errorf("an empty socket gave %v", err)
	}
}

func TestTooManyDescriptorsAreAllClosed(t *testing.T) {
	sender, receiver := newPair(t)
	if err := Send(sender, []byte{0}, slices.Repeat([]int{sender}, maxDescriptors+1)...); err != nil {
		t.Fatal(err)
	}
	if _, got, err := Receive(receiver, make([]byte, 1)); !errors.Is(err, errTooManyDescriptors) || got != nil {
		t.Errorf("got descriptors %v: %v", got, err)
	}
}

func TestAFullDescriptorTableGivesEMFILE(t *testing.T) {
	sender, receiver := newPair(t)
	var limit unix.Rlimit
	err := errors.Join(Send(sender, []byte{0}, sender), unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if err != nil {
		t.Fatal(err)
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer unix.Setrlimit(unix.RLIMIT_NOFILE, &limit) //nolint:errcheck // The hard limit has not changed.
	if _, got, err := Receive(receiver, make([]byte, 1)); !errors.Is(err, unix.EMFILE) || got != nil {
		t.Errorf("got descriptors %v: %v", got, err)
	}
}

func TestFailuresKeepTheirErrno(t *testing.T) {
	listener, name := newListener(t)
	if _, err := Listen(unix.SOCK_STREAM, name, 1); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("a second listener got %v", err)
	}
	if _, err := Dial(unix.SOCK_STREAM, name+"x"); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("dialling nobody gave %v", err)
	}
	if _, err := Accept(listener); !errors.Is(err, unix.EAGAIN) {
		t.Errorf("accepting nobody gave %v", err)
	}
	client := must.Get(Dial(unix.SOCK_STREAM, name))
	defer fds.Close(client)
	fds.Close(must.Get(Accept(listener)))
	if err := Send(client, []byte{0}); !errors.Is(err, unix.EPIPE) {
		t.Errorf("sending to a closed socket gave %v", err)
	}
}

func TestBothEndsRefuseAnotherUser(t *testing.T) {
	const nobody, unchanged = 65534, ^uintptr(0)
	listener, name := newListener(t)
	// Only this thread changes its user.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged); errno != 0 || os.Getuid() != 0 {
		t.Skip("being two users takes root")
	}
	_, firstErr := Dial(unix.SOCK_STREAM, name)
	_, secondErr := Dial(unix.SOCK_STREAM, name)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged) // The real user is still root.
	if !errors.Is(firstErr, ErrOtherUser) || !errors.Is(secondErr, ErrOtherUser) {
		t.Errorf("dialling another user gave %v and %v", firstErr, secondErr)
	}
	if _, err := Accept(listener); !errors.Is(err, ErrOtherUser) {
		t.Errorf("accepting another user gave %v", err)
	}
	allowed, err := Accept(listener, nobody)
	if err != nil {
		t.Errorf("accepting an allowed user gave %v", err)
	}
	fds.Close(allowed)
}
