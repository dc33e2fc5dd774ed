// Package monitor lets `softverbs stat` see a user's devices. Each answers on an abstract Unix
// socket with a description of itself, so nothing is left behind and an idle one costs nothing.
package monitor

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
)

// Device describes one device. Its JSON is part of the command's output.
type Device struct {
	PID      int               `json:"pid"`
	Command  string            `json:"command"`
	Addr     string            `json:"addr"`
	UDPPort  uint16            `json:"udp_port"`
	Profile  string            `json:"profile"`
	Keys     int               `json:"keys"`
	QPs      []QP              `json:"qps"`
	Counters map[string]uint64 `json:"counters"`
}

// QP describes one queue pair.
type QP struct {
	Number   uint32 `json:"qp"`
	Type     string `json:"type"`
	State    string `json:"state"`
	Peer     string `json:"peer_addr,omitempty"`
	PeerQP   uint32 `json:"peer_qp,omitempty"`
	Sends    int    `json:"sends"`
	Receives int    `json:"receives"`
	Error    string `json:"error,omitempty"`
}

const (
	namePrefix = "@softverbs/stat1/"
	// patience bounds how long either side waits for the other, which may be stopped.
	patience = time.Second
)

var served atomic.Uint32

// Serve answers with describe's result, until the watcher is closed.
func Serve(describe func() Device) (*fds.Watcher, error) {
	listener, err := fds.Track(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0))
	if err != nil {
		return nil, err
	}
	// The time keeps apart processes of different PID namespaces, and copies of the engine in one.
	name := fmt.Sprintf("%s%d/%d.%d.%d", namePrefix, os.Geteuid(), os.Getpid(), time.Now().UnixNano(), served.Add(1))
	if err = unix.Bind(listener, &unix.SockaddrUnix{Name: name}); err == nil {
		err = unix.Listen(listener, 8)
	}
	if err != nil {
		fds.Close(listener)
		return nil, err
	}
	return fds.Watch(listener, func() bool {
		socket, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err == nil {
			answer(socket, describe)
			_ = unix.Close(socket)
		}
		return err == nil
	}), nil
}

func answer(socket int, describe func() Device) {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() && peer.Uid != 0 {
		return
	}
	device := describe()
	name, _ := os.ReadFile("/proc/self/comm")
	device.PID, device.Command = os.Getpid(), strings.TrimSpace(string(name))
	text, _ := json.Marshal(device) // these types always encode
	_ = unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, new(unix.NsecToTimeval(int64(patience))))
	for len(text) > 0 && err == nil {
		var n int
		if n, err = unix.SendmsgN(socket, text, nil, nil, unix.MSG_NOSIGNAL); err == nil {
			text = text[n:]
		}
	}
}
