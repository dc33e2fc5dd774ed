// Package monitor lets `softverbs stat` see a user's devices. Each answers on an abstract Unix
// socket with a description of itself, so nothing is left behind and an idle one costs nothing.
package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/sys/fds"
	"github.com/softverbs/softverbs/internal/sys/unixsock"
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
	// answerTimeout bounds how long either side waits for the other, which may be stopped.
	answerTimeout = time.Second
	backlog       = 8
	// rootUser may see the devices of all users.
	rootUser = 0
)

var served atomic.Uint32

// Serve answers with describe's result, until the watcher is closed.
func Serve(describe func() Device) (*fds.Watcher, error) {
	// The time keeps apart processes of different PID namespaces, and copies of softverbs in one process.
	name := fmt.Sprintf("%s%d/%d.%d.%d", namePrefix, os.Geteuid(), os.Getpid(), time.Now().UnixNano(), served.Add(1))
	listener, err := unixsock.Listen(unix.SOCK_STREAM, name, backlog)
	if err != nil {
		return nil, err
	}
	return fds.Watch(listener, func() bool {
		socket, err := unixsock.Accept(listener, rootUser)
		if err != nil {
			return errors.Is(err, unixsock.ErrOtherUser)
		}
		defer fds.Close(socket)
		answer(socket, describe())
		return true
	}), nil
}

// answer sends a description. A failure is left for the asker to notice.
func answer(socket int, device Device) {
	name, _ := os.ReadFile("/proc/self/comm")
	device.PID = os.Getpid()
	device.Command = strings.TrimSpace(string(name))
	text, _ := json.Marshal(device) // These types always encode.
	timeout := unix.NsecToTimeval(int64(answerTimeout))
	if unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout) != nil || unix.SetNonblock(socket, false) != nil {
		return
	}
	for len(text) > 0 {
		n, err := unix.SendmsgN(socket, text, nil, nil, unix.MSG_NOSIGNAL)
		if err == nil {
			text = text[n:]
		} else if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
