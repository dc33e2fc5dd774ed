package backing

import "golang.org/x/sys/unix"

// Status is what the checks after each sync need to know of a file.
type Status struct {
	Size      int64
	IsRegular bool
	isLinked  bool
	id        identity
}

type identity struct{ device, inode uint64 }

// StatusOf describes an open file.
func StatusOf(fd int) (Status, error) { return statusAt(fd, "", unix.AT_EMPTY_PATH) }

// statusAt leaves the file's times alone. Once they have been read, Linux 6.13 and later give the next write
// a new time of its own, and the sync after that takes a quarter longer.
func statusAt(directory int, path string, flags int) (Status, error) {
	const wanted = unix.STATX_TYPE | unix.STATX_SIZE | unix.STATX_NLINK | unix.STATX_INO
	var part unix.Statx_t
	if unix.Statx(directory, path, flags, wanted, &part) == nil {
		return Status{
			Size: int64(part.Size), IsRegular: part.Mode&unix.S_IFMT == unix.S_IFREG, isLinked: part.Nlink > 0,
			id: identity{unix.Mkdev(part.Dev_major, part.Dev_minor), part.Ino},
		}, nil
	}
	var whole unix.Stat_t // A sandbox may lack statx.
	err := unix.Fstatat(directory, path, &whole, flags)
	return Status{
		Size: whole.Size, IsRegular: whole.Mode&unix.S_IFMT == unix.S_IFREG, isLinked: whole.Nlink > 0,
		id: identity{whole.Dev, whole.Ino},
	}, err
}
