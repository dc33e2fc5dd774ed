package reuseport

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

func testEndpoint() Endpoint {
	addr := netip.AddrFrom4([4]byte{127, 77, byte(rand.Uint32()), 1})
	return Endpoint{AddrPort: netip.AddrPortFrom(addr, uint16(20000+rand.IntN(12000)))}
}

func expectInUse(t *testing.T, endpoint Endpoint, cause string) {
	t.Helper()
	_, err := Join(endpoint, unixsock.Group{})
	if !errors.Is(err, unix.EADDRINUSE) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), endpoint.Addr().Next().String()) {
		t.Errorf("got %v, want %q and the next address", err, cause)
	}
}

func TestAnotherVersionIsRefused(t *testing.T) {
	endpoint := testEndpoint()
	created, err := udpGroup.createGroup(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	fds.Close(created.fdStore)
	defer fds.Watch(created.joinSocket, func() bool {
		conn, _, err := unix.Accept4(created.joinSocket, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err == nil {
			_, _ = unix.Write(conn, []byte{highSlotVersion + 1, 'm', 'o', 'r', 'e'})
			fds.Close(conn)
		}
		return err == nil
	}).Close()
	expectInUse(t, endpoint, "version 3")
}

func TestAnotherUserIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("being two users takes root")
	}
	endpoint := testEndpoint()
	member, err := Join(endpoint, unixsock.Group{})
	if err != nil {
		t.Fatal(err)
	}
	defer member.Leave()

	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // the thread changes its user, and ends with the goroutine
		const nobody, unchanged = 65534, ^uintptr(0)
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, nobody, unchanged); errno != 0 {
			t.Log("there is no other user:", errno)
			return
		}
		defer unix.RawSyscall(unix.SYS_SETRESUID, unchanged, 0, unchanged) //nolint:errcheck // the real user is still root
		expectInUse(t, endpoint, "another user")

		conn, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			defer fds.Close(conn)
			err = unix.Connect(conn, endpoint.name(joinSocketName))
		}
		if err != nil {
			t.Error(err)
		} else if n, _ := unix.Read(conn, make([]byte, 1)); n > 0 {
			t.Error("a member answered another user")
		}
	}()
	<-done
}
