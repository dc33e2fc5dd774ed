package fds

import (
	"os"

	"golang.org/x/sys/unix"
)

// Briefly runs a function that holds descriptors at the numbers that the kernel gave them. Those are the
// lowest free ones, which the program may be about to close or to expect. So its calls wait, and the
// function must not block.
func Briefly(use func()) {
	BorrowNumbers()
	defer ReturnNumbers()
	use()
}

// Open adopts the descriptor that a call opens, unless the call fails.
func Open(call func() (int, error)) (fd int, err error) {
	Briefly(func() {
		fd, err = call()
		if err != nil {
			fd = -1
			return
		}
		fd = Adopt(fd)
	})
	return fd, err
}

// OpenPath opens a file, close-on-exec like all that this package opens.
func OpenPath(path string, flags int, mode os.FileMode) (int, error) {
	return Open(func() (int, error) { return unix.Open(path, flags|unix.O_CLOEXEC, uint32(mode.Perm())) })
}

// Socket opens a socket.
func Socket(family, socketType, protocol int) (int, error) {
	return Open(func() (int, error) { return unix.Socket(family, socketType|unix.SOCK_CLOEXEC, protocol) })
}

// Accept takes a connection from a non-blocking listener, as a non-blocking socket.
func Accept(listener int) (int, error) {
	return Open(func() (int, error) {
		socket, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return socket, err
	})
}

// Epoll opens an epoll set.
func Epoll() (int, error) {
	return Open(func() (int, error) { return unix.EpollCreate1(unix.EPOLL_CLOEXEC) })
}

// Eventfd opens a non-blocking eventfd.
func Eventfd() (int, error) {
	return Open(func() (int, error) { return unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK) })
}

// Memfd opens an anonymous file.
func Memfd(name string, flags int) (int, error) {
	return Open(func() (int, error) { return unix.MemfdCreate(name, flags|unix.MFD_CLOEXEC) })
}

// OpenFile is os.OpenFile for a file that stays open. Close it with CloseFile.
func OpenFile(path string, flags int, mode os.FileMode) (*os.File, error) {
	fd, err := OpenPath(path, flags, mode)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// ReadFile is os.ReadFile for a small file of the kernel's, on a thread that runs beside the program's.
func ReadFile(path string) (text []byte, err error) {
	Briefly(func() { text, err = os.ReadFile(path) })
	return text, err
}
