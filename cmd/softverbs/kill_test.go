package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/cli/durablelog"
	"github.com/softverbs/softverbs/test/local"
)

var kills = flag.Int("kills", 6, "how often the kill test kills the log's server or writer")

// killRig appends records with one process each, while the test kills those and the server.
type killRig struct {
	t           *testing.T
	path        string
	size        int64
	environment []string
	server      *exec.Cmd
	// acknowledged holds the seed of each record, by its number.
	acknowledged map[uint64]uint64
	nextSeed     uint64
}

const killAddress = "127.0.0.1:7471"

// recordOf starts with its seed. Some records take several WRITEs.
func recordOf(seed uint64) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	source := rand.NewChaCha8(key)
	sizeLimits := []uint64{100, 10 << 10, 200 << 10, 6 << 20}
	data := make([]byte, 8+source.Uint64()%sizeLimits[seed%4])
	_, _ = source.Read(data[copy(data, key[:8]):])
	return data
}

func (r *killRig) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.Context(), "softverbs", args...)
	cmd.Env = r.environment
	return cmd
}

func (r *killRig) startServer() {
	r.server = r.command("log", "serve", r.path, "--size", fmt.Sprint(r.size), "--listen", killAddress)
	r.server.Stderr = os.Stderr
	output, err := r.server.StdoutPipe()
	if err == nil {
		err = r.server.Start()
	}
	if err == nil {
		_, err = bufio.NewReader(output).ReadString('\n')
	}
	if err != nil {
		r.t.Fatalf("start the server: %v", err)
	}
}

func (r *killRig) killServer() {
	_ = r.server.Process.Kill()
	_ = r.server.Wait()
}

// append calls meanwhile once the writer has connected, and says how long it took from then on.
func (r *killRig) append(meanwhile func(writer *os.Process)) (took time.Duration, err error) {
	r.nextSeed++
	var output, complaint bytes.Buffer
	writer, data := r.command("log", "append", killAddress, "-", "--json", "--wait", "1m"), recordOf(r.nextSeed)
	writer.Stdout = &output
	writer.Stderr = &complaint
	input, pipe, err := os.Pipe()
	if err != nil {
		r.t.Fatal(err)
	}
	defer input.Close()
	writer.Stdin = input
	if err := writer.Start(); err != nil {
		r.t.Fatal(err)
	}
	// The writer reads only once it holds the log.
	_, _ = pipe.Write(data[:1])
	for deadline := time.Now().Add(time.Minute); unread(input) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	var helpers sync.WaitGroup
	start := time.Now()
	helpers.Go(func() { _, _ = pipe.Write(data[1:]); _ = pipe.Close() })
	helpers.Go(func() { meanwhile(writer.Process) })
	err = writer.Wait()
	took = time.Since(start)
	_ = input.Close()
	helpers.Wait()

	var record durablelog.Record
	if json.Unmarshal(output.Bytes(), &record) != nil {
		return took, fmt.Errorf("%w: %s", err, &complaint)
	}
	if _, taken := r.acknowledged[record.Number]; taken {
		r.t.Fatalf("record %d was acknowledged twice", record.Number)
	}
	r.acknowledged[record.Number] = r.nextSeed
	return took, nil
}

func unread(pipe *os.File) int {
	n, _ := unix.IoctlGetInt(int(pipe.Fd()), unix.TIOCINQ)
	return n
}

// check reads the records from a number on, and returns the next number.
func (r *killRig) check(from uint64) uint64 {
	log, err := durablelog.OpenReader(r.path)
	if err != nil {
		r.t.Fatal(err)
	}
	defer log.Close()
	for number := range r.acknowledged {
		if number > log.Len() {
			r.t.Fatalf("record %d was acknowledged, and the log has %d", number, log.Len())
		}
	}
	for number := from; number <= log.Len(); number++ {
		var data bytes.Buffer
		record, err := log.Find(number)
		if err == nil {
			err = log.Copy(&data, record)
		}
		if err != nil || data.Len() < 8 {
			r.t.Fatalf("record %d has %d bytes: %v", number, data.Len(), err)
		}
		seed := binary.LittleEndian.Uint64(data.Bytes())
		if want, acknowledged := r.acknowledged[number]; acknowledged && seed != want || !bytes.Equal(data.Bytes(), recordOf(seed)) {
			r.t.Fatalf("record %d is not what was appended", number)
		}
	}
	return log.Len() + 1
}

func TestKillsLoseNoAcknowledgedRecordAndShowNoPartialOne(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	r := &killRig{
		t: t, path: filepath.Join(local.DurableDir(t), "log"), size: int64(64+12**kills) << 20, acknowledged: map[uint64]uint64{},
		environment: append(os.Environ(), fmt.Sprint("SOFTVERBS_UDP_PORT=", local.UDPPort(t))),
	}
	r.startServer()
	defer r.killServer()
	cutShort, checked := 0, uint64(1)
	for i := range *kills {
		// An append that is left alone must succeed, and shows how long one of its kind takes.
		kind := random.Uint64N(4)
		r.nextSeed = r.nextSeed&^3 + 4 + kind
		usual, err := r.append(func(*os.Process) {})
		if err != nil {
			t.Fatalf("the append after kill %d: %v", i, err)
		}
		r.nextSeed += 3
		delay, ofServer := time.Duration(random.Int64N(int64(usual))), i%2 == 0
		_, err = r.append(func(writer *os.Process) {
			time.Sleep(delay)
			if ofServer {
				r.killServer()
				time.Sleep(20 * time.Millisecond) // An answer may be on its way.
			}
			_ = writer.Kill()
		})
		if err != nil {
			cutShort++
		}
		checked = r.check(checked)
		if ofServer {
			r.startServer()
		}
	}
	records := r.check(1) - 1
	t.Logf("%d kills cut %d appends short; the log has %d records, %d of them acknowledged", *kills, cutShort, records, len(r.acknowledged))
}
