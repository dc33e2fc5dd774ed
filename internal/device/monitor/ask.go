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
	all := make([]Status, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() { all[i] = ask(name, earlier, withResources) })
	}
	asking.Wait()
	all = slices.DeleteFunc(all, func(s Status) bool { return s.PID == 0 })
	slices.SortStableFunc(all, func(a, b Status) int { return cmp.Compare(a.PID, b.PID) })
	return all, nil
}

// ask returns a zero Status for a device that has gone.
func ask(name string, earlier []Status, withResources bool) (s Status) {
	var owner, pid int
	_, _ = fmt.Sscanf(name, namePrefix+"%d/%d.", &owner, &pid)
	err := readDescription(name, owner, withResources, &s)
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

// readDescription reads a device's answer. Anyone can bind any name, so the socket must belong to
// the owner that its name gives.
func readDescription(name string, owner int, withResources bool, into *Status) error {
	conn, err := net.DialTimeout("unix", name, answerTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return err
	}
	var peerErr error
	err = raw.Control(func(socket uintptr) { peerErr = unixsock.CheckPeer(int(socket), owner) })
	if err := cmp.Or(err, peerErr, conn.SetDeadline(time.Now().Add(answerTimeout))); err != nil {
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
