// Package fabric joins the real processes that share a directory, so that commands can break their
// network while they run. There is no daemon and no lock, so no process can hold up another:
//
//   - A command is a line appended to the directory's log. The rules are what the whole log adds up to.
//   - A counter, which every member maps, then rises. A member looks at it for each packet, so even
//     one that is stopped obeys before it handles another.
//   - Each member has a socket there, through which the command waits for the packet in hand.
package fabric

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/fault/netem"
	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Variable names the directory.
const Variable = "SOFTVERBS_FABRIC"

const (
	logName        = "commands"
	generationName = "generation"
	generationSize = 8
)

// Fabric is an open directory. Any goroutine may use it.
type Fabric struct {
	directory string
	log       *os.File
	mapping   []byte
	// generation lies in mapping, and rises after each append to the log.
	generation *atomic.Uint64

	// mu guards the fields below it.
	mu sync.Mutex
	// rules is what the log's first bytesRead bytes add up to.
	rules     *netem.Rules
	bytesRead int64
	// onCommand, if not nil, is told of each command that is read.
	onCommand func(netem.Command)
}

// Open opens a fabric, and makes its directory if there is none.
func Open(directory string) (*Fabric, error) {
	f := &Fabric{rules: new(netem.Rules)}
	if err := f.open(directory); err != nil {
		return nil, fmt.Errorf("open the fabric %s: %w", directory, errors.Join(err, f.Close()))
	}
	return f, nil
}

func (f *Fabric) open(directory string) (err error) {
	if f.directory, err = filepath.Abs(directory); err != nil {
		return err
	}
	if err := os.MkdirAll(f.directory, 0o777); err != nil {
		return err
	}
	if f.log, err = f.openFile(logName, os.O_APPEND); err != nil {
		return err
	}
	if err := f.checkLog(); err != nil {
		return err
	}
	counter, err := f.openFile(generationName, 0)
	if err != nil {
		return err
	}
	defer func() { _ = fds.CloseFile(counter) }() // The mapping outlasts it.
	if info, err := counter.Stat(); err != nil || info.Size() > generationSize {
		return errors.Join(err, notOurs(generationName))
	}
	if err := counter.Truncate(generationSize); err != nil {
		return err
	}
	if f.mapping, err = unix.Mmap(int(counter.Fd()), 0, generationSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map %s: %w", generationName, err)
	}
	f.generation = (*atomic.Uint64)(unsafe.Pointer(&f.mapping[0]))
	return nil
}

func notOurs(name string) error {
	return fmt.Errorf("its file %q is not a fabric's: name a directory that holds nothing else", name)
}

// checkLog keeps a mistyped directory from having commands appended to a file of the user's.
func (f *Fabric) checkLog() error {
	start := make([]byte, 32)
	n, _ := f.log.ReadAt(start, 0) // A short log is no error.
	words := strings.Fields(string(start[:n]))
	if len(words) > 0 && !netem.Action(words[0]).IsKnown() {
		return notOurs(logName)
	}
	return nil
}

func (f *Fabric) openFile(name string, flags int) (*os.File, error) {
	path := filepath.Join(f.directory, name)
	flags |= os.O_RDWR | unix.O_NOFOLLOW
	// The file gets its rights before its name, since another user may open it at once.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		fresh, err := os.CreateTemp(f.directory, ".new")
		if err != nil {
			return nil, err
		}
		f.share(fresh.Name())
		err = os.Link(fresh.Name(), path)
		if errors.Is(err, fs.ErrExist) {
			err = nil
		}
		if err := errors.Join(err, fresh.Close(), os.Remove(fresh.Name())); err != nil {
			return nil, err
		}
	}
	return fds.OpenFile(path, flags, 0)
}

// share gives a new file the directory's rights, which so decide who belongs to the fabric. A user who
// can't give away a file has no need to.
func (f *Fabric) share(path string) {
	var directory unix.Stat_t
	if unix.Stat(f.directory, &directory) == nil {
		_ = os.Chmod(path, os.FileMode(directory.Mode&0o666))
		_ = os.Lchown(path, -1, int(directory.Gid))
		_ = os.Lchown(path, int(directory.Uid), -1)
	}
}

// Close leaves the rules in force.
func (f *Fabric) Close() (err error) {
	if f.mapping != nil {
		err = unix.Munmap(f.mapping)
	}
	if f.log != nil {
		err = errors.Join(err, fds.CloseFile(f.log))
	}
	return err
}

// append puts a command in force.
func (f *Fabric) append(c netem.Command) error {
	line := c.String() + "\n"
	if f.endsTorn() {
		line = " (torn)\n" + line // The remnant might otherwise pass for a command.
	}
	if _, err := f.log.WriteString(line); err != nil {
		return fmt.Errorf("record the command: %w", err)
	}
	f.generation.Add(1)
	return nil
}

// endsTorn says that a full disk has cut the last line short.
func (f *Fabric) endsTorn() bool {
	info, err := f.log.Stat()
	if err != nil || info.Size() == 0 {
		return false
	}
	last := []byte{'\n'}
	_, _ = f.log.ReadAt(last, info.Size()-1) // The append reports a file that fails.
	return last[0] != '\n'
}

// Rules returns the rules in force, which the caller must not change. With an error, they lack what
// could not be read.
func (f *Fabric) Rules() (*netem.Rules, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, err := io.ReadAll(io.NewSectionReader(f.log, f.bytesRead, math.MaxInt64-f.bytesRead))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	if len(text) == 0 {
		return f.rules, err
	}
	f.bytesRead += int64(len(text))
	f.rules = f.rules.Clone()
	for line := range strings.Lines(string(text)) {
		c, parseErr := netem.ParseCommand(strings.Fields(line))
		if parseErr != nil {
			err = fmt.Errorf("%s has a line that is skipped: %w", f.log.Name(), parseErr)
			continue
		}
		f.rules.Apply(c)
		if f.onCommand != nil {
			f.onCommand(c)
		}
	}
	return f.rules, err
}

// RulesIn returns the rules in force in a directory, or a perfect network if there is no fabric there.
func RulesIn(directory string) *netem.Rules {
	f := &Fabric{rules: new(netem.Rules)}
	if directory == "" {
		return f.rules
	}
	log, err := fds.OpenFile(filepath.Join(directory, logName), os.O_RDONLY, 0)
	if err != nil {
		return f.rules
	}
	defer func() { _ = fds.CloseFile(log) }()
	f.log = log
	rules, _ := f.Rules() // The members report a damaged log.
	return rules
}
