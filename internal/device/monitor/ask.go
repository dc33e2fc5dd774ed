package monitor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/softverbs/softverbs/internal/sys/unixsock"
)

// Status is a Device with its recent rates.
type Status struct {
	Device
	// Stopped says that the process did not answer; only its PID is known.
	Stopped          bool    `json:"stopped"`
	SentGbitPerS     float64 `json:"sent_gbit_per_s"`
	ReceivedGbitPerS float64 `json:"received_gbit_per_s"`
	PacketsPerS      float64 `json:"packets_per_s"`

	name      string
	asked     time.Time
	resources []Resource
}

const maxAnswer = 64 << 20

// Ask returns the devices in this network namespace that are the user's, or for root anyone's. Their
// rates are those since an earlier result.
func Ask(earlier []Status) ([]Status, error) { return askAll(earlier, false) }

// liveNames returns the sockets of the devices that Ask would ask.
func liveNames() ([]string, error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("list the devices: %w", err)
	}
	var names []string
	for field := range strings.FieldsSeq(string(sockets)) {
		if strings.HasPrefix(field, fmt.Sprint(namePrefix, os.Geteuid(), "/")) || os.Geteuid() == rootUser && strings.HasPrefix(field, namePrefix) {
			names = append(names, field)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func askAll(earlier []Status, withResources bool) ([]Status, error) {
	names, err := liveNames()
	if err != nil {
		return nil, err
	}
	return askEach(names, earlier, withResources, dialOwn), nil
}

// Dialer connects to the device that has a name. Even with an error, it gives the ID of its process.
type Dialer func(name string) (conn net.Conn, pid int, err error)

// AskEach is Ask for devices that the caller has found, and that call Answer.
func AskEach(names []string, earlier []Status, dial Dialer) []Status {
	return askEach(names, earlier, false, dial)
}

func askEach(names []string, earlier []Status, withResources bool, dial Dialer) []Status {
	all := make([]Status, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { all[i] = ask(name, earlier, withResources, dial) })
	}
	asking.Wait()
	all = slices.DeleteFunc(all, func(s Status) bool { return s.PID == 0 })
	slices.SortStableFunc(all, func(a, b Status) int { return cmp.Compare(a.PID, b.PID) })
	return all
}

// ask returns a zero Status for a device that has gone.
func ask(name string, earlier []Status, withResources bool, dial Dialer) (s Status) {
	conn, pid, err := dial(name)
	if err == nil {
		defer conn.Close()
		err = readDescription(conn, withResources, &s)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		s.PID = pid
		s.Stopped = true
	}
	s.name = name
	s.asked = time.Now()
	if i := slices.IndexFunc(earlier, func(e Status) bool { return e.name == name && !e.Stopped }); i >= 0 && err == nil {
		rate := func(counter string) float64 {
			return float64(s.Counters[counter]-earlier[i].Counters[counter]) / s.asked.Sub(earlier[i].asked).Seconds()
		}
		s.SentGbitPerS = rate("bytes_sent") * 8e-9
		s.ReceivedGbitPerS = rate("bytes_received") * 8e-9
		s.PacketsPerS = rate("packets_sent") + rate("packets_received")
	}
	return s
}

// dialOwn connects to an abstract socket. Anyone can bind any name, so the socket must belong to the
// owner that its name gives.
func dialOwn(name string) (conn net.Conn, pid int, err error) {
	var owner int
	_, _ = fmt.Sscanf(name, namePrefix+"%d/%d.", &owner, &pid)
	conn, err = net.DialTimeout("unix", name, answerTimeout)
	if err != nil {
		return nil, pid, err
	}
	raw, err := conn.(*net.UnixConn).SyscallConn()
	var peerErr error
	if err == nil {
		err = raw.Control(func(socket uintptr) { peerErr = unixsock.CheckPeer(int(socket), owner) })
	}
	if err := cmp.Or(err, peerErr); err != nil {
		return nil, pid, errors.Join(err, conn.Close())
	}
	return conn, pid, nil
}

func readDescription(conn net.Conn, withResources bool, into *Status) error {
	if err := conn.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return err
	}
	decoder := json.NewDecoder(io.LimitReader(conn, maxAnswer))
	if err := decoder.Decode(&into.Device); err != nil || !withResources {
		return err
	}
	if _, err := conn.Write([]byte{0}); err != nil {
		return err
	}
	return decoder.Decode(&into.resources)
}
