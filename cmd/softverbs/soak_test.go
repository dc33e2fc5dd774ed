package main

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/softverbs/softverbs/test/local"
)

var soakTime = flag.Duration("soak", 0, "how long the soak test runs; by default, one round")

// soak mistreats processes that share one address, on a bad network.
type soak struct {
	*killRig
	random *rand.Rand
	dir    string
	target *process
	// stored is what the namespace is known to hold, by chunk.
	stored map[int][]byte
}

const (
	soakTimeout = 2 * time.Minute
	chunk       = 256 << 10
	chunks      = 64
)

// process is a command that may fail, but must not crash or hang.
type process struct {
	*exec.Cmd
	t         *testing.T
	complaint bytes.Buffer
}

func (s *soak) process(args ...string) *process {
	p := &process{Cmd: s.command(args...), t: s.t}
	p.Stderr = &p.complaint
	return p
}

var crashed = regexp.MustCompile(`panic|fatal error|goroutine \d+|SIG[A-Z]+:`)

func (p *process) wait() error {
	hung := time.AfterFunc(soakTimeout, func() { _ = p.Process.Signal(syscall.SIGQUIT) })
	defer hung.Stop()
	err := p.Wait()
	if crashed.Match(p.complaint.Bytes()) {
		p.t.Fatalf("%v crashed or hung:\n%s", p.Args, &p.complaint)
	}
	if err != nil {
		return fmt.Errorf("%v: %w: %s", p.Args, err, &p.complaint)
	}
	return nil
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.wait()
}

func (s *soak) start(input []byte, args ...string) (*process, *bytes.Buffer) {
	p, output := s.process(args...), new(bytes.Buffer)
	p.Stdin = bytes.NewReader(input)
	p.Stdout = output
	s.must(p.Start())
	return p, output
}

func (s *soak) run(input []byte, args ...string) ([]byte, error) {
	p, output := s.start(input, args...)
	err := p.wait()
	return output.Bytes(), err
}

func (s *soak) serve(args ...string) *process {
	p := s.process(args...)
	output, err := p.StdoutPipe()
	s.must(err)
	s.must(p.Start())
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		s.t.Fatalf("the server did not start: %v", p.wait())
	}
	return p
}

func (s *soak) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

// killLog kills the log's server or its writer in mid-append, while a bystander is killed too.
func (s *soak) killLog() {
	bystander, _ := s.start(nil, "bench", "write", "--duration=1m")
	_, err := s.append(func(*os.Process) {})
	s.must(err)
	ofServer := s.random.IntN(2) == 0
	_, _ = s.append(func(writer *os.Process) {
		s.pause(30 * time.Millisecond)
		if ofServer {
			s.killServer()
		}
		_ = writer.Kill()
	})
	bystander.kill()
	if ofServer {
		s.startServer()
	}
}

func (s *soak) startTarget(extra ...string) {
	s.target = s.serve(append([]string{"nvmf", "serve", filepath.Join(s.dir, "image"), "--size", fmt.Sprint(chunk * chunks)}, extra...)...)
}

// writeChunk counts a chunk as stored only if the write, which ends with a Flush, succeeds.
func (s *soak) writeChunk() error {
	at, data := s.random.IntN(chunks), bytes.Repeat(fmt.Appendf(nil, "%016x", s.random.Uint64()), chunk/16)
	delete(s.stored, at)
	_, err := s.run(data, "nvmf", "write", "127.0.0.1", "-", "--offset", fmt.Sprint(at*chunk), "--reconnect=1s")
	if err == nil {
		s.stored[at] = data
	}
	return err
}

func (s *soak) checkChunks() {
	all, err := s.run(nil, "nvmf", "read", "127.0.0.1")
	s.must(err)
	for at, want := range s.stored {
		if !bytes.Equal(all[at*chunk:][:chunk], want) {
			s.t.Fatalf("chunk %d was acknowledged, and is lost", at)
		}
	}
}

// cutPower has the target lose power in the middle of some write.
func (s *soak) cutPower() {
	s.target.kill()
	s.startTarget("--faults", fmt.Sprint("loss=1%,power-cut=", 10+s.random.IntN(150)))
	for s.writeChunk() == nil {
		continue
	}
	s.target.kill()
	s.startTarget()
	s.checkChunks()
}

// fillDisk leaves no room for the sparse image to grow or for a new log.
func (s *soak) fillDisk() {
	filler := filepath.Join(s.dir, "filler")
	// dd runs until it fails.
	_ = exec.Command("dd", "if=/dev/zero", "of="+filler, "bs=64k", "conv=fsync").Run()
	if _, err := s.run(nil, "log", "serve", filepath.Join(s.dir, "new.log"), "--size=8MiB", "--listen=127.0.0.1:7473"); err == nil || !strings.Contains(err.Error(), "space") {
		s.t.Fatalf("a new log on a full disk: %v", err)
	}
	for range 4 {
		_ = s.writeChunk()
	}
	s.must(os.Remove(filler))
	s.target.kill()
	s.startTarget()
	s.checkChunks()
}

// truncateLog takes a log's file away beneath its server, which must refuse appends.
func (s *soak) truncateLog() {
	const address = "127.0.0.1:7472"
	path := filepath.Join(s.dir, "truncated.log")
	server := s.serve("log", "serve", path, "--size=8MiB", "--listen", address)
	writer, _ := s.start(make([]byte, 4<<20), "log", "append", address, "-")
	s.pause(100 * time.Millisecond)
	s.must(os.Truncate(path, int64(s.random.IntN(2))*4096))
	_ = writer.wait()
	if _, err := s.run([]byte("late"), "log", "append", address, "-"); err == nil {
		s.t.Fatal("a truncated log acknowledged a record")
	}
	_ = server.Process.Signal(syscall.SIGTERM)
	// If it had yet to read the header, it has refused to start.
	if err := server.wait(); err != nil && !strings.Contains(err.Error(), "truncated") {
		s.t.Fatal(err)
	}
	s.must(os.Remove(path))
}

// smallDisk mounts a file system that can be filled, which takes root.
func smallDisk(t *testing.T) (dir string, mounted bool) {
	dir = local.DurableDir(t)
	const script = `truncate -s 48M "$1.img" && mkfs.ext4 -q -m 0 "$1.img" && mount -o loop "$1.img" "$1"; status=$?; rm -f "$1.img"; exit $status`
	if *soakTime == 0 || exec.Command("sh", "-c", script, "sh", dir).Run() != nil {
		t.Log("no disk is filled: that takes -soak, root and a loop device")
		return dir, false
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir, true
}

func TestSoak(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	s := &soak{random: rand.New(rand.NewPCG(seed, 0)), stored: map[int][]byte{}, killRig: &killRig{
		t: t, path: filepath.Join(local.DurableDir(t), "log"), acknowledged: map[uint64]uint64{},
		size: 64<<20 + int64(soakTime.Seconds())*(4<<20),
		environment: append(os.Environ(), fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t)),
			"SOFTVERBS_LINK=udp", "SOFTVERBS_FAULTS=loss=1%,reorder=1%,duplicate=1%,corrupt=0.1%"),
	}}
	torments := []func(){s.killLog, s.cutPower, s.killLog, s.truncateLog}
	var mounted bool
	s.dir, mounted = smallDisk(t)
	if mounted {
		torments = append(torments, s.fillDisk)
	}
	s.startServer()
	s.startTarget()
	defer func() { s.killServer(); s.target.kill() }()
	rounds, checked := 0, uint64(1)
	for start := time.Now(); rounds == 0 || time.Since(start) < *soakTime; rounds++ {
		for _, torment := range torments {
			torment()
			checked = s.check(checked)
		}
	}
	t.Logf("%d rounds; %d records, %d of them acknowledged", rounds, s.check(1)-1, len(s.acknowledged))
}
