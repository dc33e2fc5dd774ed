// Package monitor lets `softverbs stat` and Linux's tools see a user's devices. Each answers on an
// abstract Unix socket with a description of itself, so an idle one costs nothing.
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

// NewName returns the name of a socket that no other device has had.
func NewName() string {
	// The time keeps apart processes of different PID namespaces, and copies of softverbs in one process.
	return fmt.Sprintf("%s%d/%d.%d.%d", namePrefix, os.Geteuid(), os.Getpid(), time.Now().UnixNano(), served.Add(1))
}

// Serve answers at a name until the watcher is closed. It sends describe's result, and then list's
// if the asker sends a byte.
func Serve(name string, describe func() Device, list func() []Resource) (*fds.Watcher, error) {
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
		Answer(socket, describe(), list)
		return true
	}), nil
}

// Answer serves one connection as Serve does. It leaves a failure for the asker to notice.
func Answer(socket int, device Device, list func() []Resource) {
	name, _ := fds.ReadFile("/proc/self/comm")
	device.PID = os.Getpid()
	device.Command = strings.TrimSpace(string(name))
	timeout := unix.NsecToTimeval(int64(answerTimeout))
	err := errors.Join(
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout),
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
		unix.SetNonblock(socket, false),
	)
	if err == nil && send(socket, device) && asksForMore(socket) {
		send(socket, list())
	}
}

func send(socket int, value any) (sent bool) {
	text, _ := json.Marshal(value) // These types always encode.
	for len(text) > 0 {
		n, err := unix.SendmsgN(socket, text, nil, nil, unix.MSG_NOSIGNAL)
		if err == nil {
			text = text[n:]
		} else if !errors.Is(err, unix.EINTR) {
			return false
		}
	}
	return true
}

func asksForMore(socket int) bool {
	for {
		n, err := unix.Read(socket, make([]byte, 1))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
