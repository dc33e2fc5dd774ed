package pmem

import (
	"cmp"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

type fileID struct {
	device, inode uint64
	// generation tells the file from a later one that gets its inode number.
	generation string
}

// generationOf uses both the file's handle and its time of birth, since a file system may lack either.
func generationOf(path string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat)
	generation := fmt.Sprint(stat.Btime.Sec, stat.Btime.Nsec)
	if handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0); err == nil {
		generation += string(handle.Bytes())
	}
	return generation
}

// file is what all regions of one file share. After a failed write-back Linux marks the pages
// clean, so a later sync would succeed without storing them: the failure is kept for good.
type file struct {
	id fileID
	// fd is open while the file has holders. It is an O_PATH descriptor, since closing any other
	// kind would drop the program's POSIX locks on the file.
	fd int
	// holders and failed are guarded by known.mu.
	holders int
	failed  bool

	// mu is held during a sync, and guards failure and check. It is taken before known.mu, and the
	// locks of several files are taken in the order of compareFiles.
	mu      sync.Mutex
	failure error
	// check, if not nil, is the test that AfterSync has added.
	check func() error
}

func compareFiles(a, b *file) int {
	return cmp.Or(cmp.Compare(a.id.device, b.id.device), cmp.Compare(a.id.inode, b.id.inode), cmp.Compare(a.id.generation, b.id.generation))
}

// known holds each file that has holders or has failed.
var known = struct {
	// mu guards files.
	mu    sync.Mutex
	files map[fileID]*file
}{files: map[fileID]*file{}}

func holdFile(m mapping) (*file, error) {
	known.mu.Lock()
	defer known.mu.Unlock()
	f := cmp.Or(known.files[m.file], &file{id: m.file})
	if f.holders == 0 {
		fd, err := fds.OpenPath(m.Path, unix.O_PATH, 0)
		if err != nil {
			return nil, fmt.Errorf("open %s: %w", m.Path, err)
		}
		f.fd = fd
	}
	f.holders++
	known.files[m.file] = f
	return f, nil
}

// hold adds a holder to a file that has one already.
func (f *file) hold() {
	known.mu.Lock()
	defer known.mu.Unlock()
	f.holders++
}

func (f *file) release() {
	known.mu.Lock()
	defer known.mu.Unlock()
	f.holders--
	if f.holders > 0 {
		return
	}
	fds.Close(f.fd)
	if !f.failed {
		delete(known.files, f.id)
	}
}

// fail is called by a holder, with f.mu held.
func (f *file) fail(err error) {
	f.failure = err
	known.mu.Lock()
	defer known.mu.Unlock()
	f.failed = true
}

func (f *file) setCheck(check func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.check = check
}

// AfterSync makes every persistent FLUSH of the file that memory maps also depend on check, until
// stop is called. It lets the file's owner add what only the owner knows, such as that the file
// must keep its name. stop waits for a running check.
func AfterSync(memory []byte, check func() error) (stop func(), err error) {
	mappings, err := mappingsUnder(memory[:1])
	if err != nil {
		return nil, err
	}
	f, err := holdFile(mappings[0])
	if err != nil {
		return nil, err
	}
	f.setCheck(check)
	return func() {
		f.setCheck(nil)
		f.release()
	}, nil
}
