package unixsock

import (
	"errors"
	"fmt"
	"os/user"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Group is a group of users who are trusted as this user is, and root with them. The zero Group
// trusts nobody else.
type Group struct {
	id    uint32
	named bool
}

// LookUpGroup returns the group with a name or a number, or the zero Group for an empty name.
func LookUpGroup(name string) (Group, error) {
	if name == "" {
		return Group{}, nil
	}
	number := name
	if found, err := user.LookupGroup(name); err == nil {
		number = found.Gid
	}
	id, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return Group{}, fmt.Errorf("there is no group %q: type a name from /etc/group, or a number", name)
	}
	return Group{id: uint32(id), named: true}, nil
}

func (g Group) checkPeer(socket int, otherUsers ...int) error {
	err := CheckPeer(socket, otherUsers...)
	if !g.named || !errors.Is(err, ErrOtherUser) {
		return err
	}
	peer, credentialsErr := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if credentialsErr == nil && (peer.Uid == 0 || peer.Gid == g.id || slices.Contains(peerGroups(socket), g.id)) {
		return nil
	}
	return err
}

// peerGroups returns the supplementary groups that the peer had at its connect or listen.
func peerGroups(socket int) []uint32 {
	const idSize = 4
	// A call with too little room fails with ERANGE, and says how much is needed.
	for size := uint32(64 * idSize); ; {
		groups := make([]uint32, size/idSize)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		if errno == 0 {
			return groups[:size/idSize]
		}
		if errno != unix.ERANGE {
			return nil
		}
	}
}
