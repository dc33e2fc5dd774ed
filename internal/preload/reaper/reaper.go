package reaper

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Message is a datagram that a dead process left to be sent.
type Message struct {
	To       netip.Addr
	Datagram []byte
}

// Listen returns a socket for Keep, and the value of Variable that leads to it.
func Listen() (listener *os.File, name string, err error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, "", fmt.Errorf("create the keeper's socket: %w", err)
	}
	name = "@softverbs/keeper/" + rand.Text()
	if err = unix.Bind(socket, &unix.SockaddrUnix{Name: name}); err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	if err != nil {
		_ = unix.Close(socket)
		return nil, "", fmt.Errorf("open the keeper's socket: %w", err)
	}
	return os.NewFile(uintptr(socket), name), name, nil
}

// lookInterval is how often an idle keeper asks whether it is still wanted.
const lookInterval = 250 * time.Millisecond

// Serve takes wills, and calls send, on any goroutine, with each one's messages when its process is
// gone. It returns once it holds none and wanted says no, and closes the listener.
func Serve(listener *os.File, wanted func() bool, send func(from netip.AddrPort, messages []Message)) {
	defer func() { _ = listener.Close() }()
	var held atomic.Int32
	for fd := int(listener.Fd()); ; {
		stay := held.Load() > 0 || wanted()
		wait := 0
		if stay {
			wait = int(lookInterval.Milliseconds())
		}
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, wait); n == 0 && !stay {
			return
		} else if n <= 0 {
			continue
		}
		socket, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC)
		if err != nil {
			time.Sleep(lookInterval) // descriptors may have run out
			continue
		}
		held.Add(1)
		go func() {
			defer held.Add(-1)
			if from, messages := await(socket); len(messages) > 0 {
				send(from, messages)
			}
		}()
	}
}

// await takes one process's will, and reads it when the process is gone.
func await(socket int) (from netip.AddrPort, messages []Message) {
	conn := os.NewFile(uintptr(socket), "process")
	defer func() { _ = conn.Close() }()
	if !sameUser(socket) {
		return from, nil
	}
	greeting, control := make([]byte, 128), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := unix.Recvmsg(socket, greeting, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return from, nil
	}
	parts, _ := unix.ParseSocketControlMessage(control[:controlSize])
	if len(parts) != 1 {
		return from, nil
	}
	rights, _ := unix.ParseUnixRights(&parts[0])
	if len(rights) == 0 {
		return from, nil
	}
	file := os.NewFile(uintptr(rights[0]), "will")
	defer func() { _ = file.Close() }()
	if n == 0 || greeting[0] != version || from.UnmarshalText(greeting[1:n]) != nil {
		return from, nil
	}
	_, _ = io.Copy(io.Discard, conn) // until the other end closes, however that shows
	will, _ := io.ReadAll(file)
	return from, parse(will)
}

func parse(will []byte) (messages []Message) {
	for ; len(will) > entryHeader; will = will[min(entrySize, len(will)):] {
		end := entryHeader + int(binary.BigEndian.Uint16(will))
		if end > entryHeader && end <= min(entrySize, len(will)) {
			messages = append(messages, Message{netip.AddrFrom16([16]byte(will[2:])).Unmap(), will[entryHeader:end]})
		}
	}
	return messages
}
