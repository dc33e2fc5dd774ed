package launch

import (
	"errors"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/preload/reaper"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
)

// ReaperCommand is the hidden command that must call Keeper with its arguments.
const ReaperCommand = "keeper"

// listenerFD is where a keeper finds its socket.
const listenerFD = 3

// StartReaper starts a process that disconnects the connections of this one, and of its children,
// when they die. It returns the variable that leads them to it.
func StartReaper() (variable string, err error) {
	listener, name, err := reaper.Listen()
	if err != nil {
		return "", err
	}
	defer func() { _ = listener.Close() }()
	// Through a go-between, so that the program has no child that it didn't start.
	return reaper.Variable + "=" + name, reaperCommand(listener, strconv.Itoa(os.Getpid()), "detach").Run()
}

func reaperCommand(listener *os.File, arguments ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{"softverbs", ReaperCommand}, arguments...), Dir: "/",
		ExtraFiles: []*os.File{listener}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// Reaper is the process that StartKeeper starts.
func Reaper(arguments []string) error {
	program, err := strconv.Atoi(arguments[0])
	if err != nil {
		return err
	}
	listener := os.NewFile(listenerFD, "listener")
	if len(arguments) > 1 {
		// The keeper must not hold the program's pipes open. Before Linux 5.11 it does, until it ends.
		_ = unix.CloseRange(listenerFD+1, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
		return reaperCommand(listener, arguments[0]).Start()
	}
	reaper.Serve(listener, func() bool { return !errors.Is(unix.Kill(program, 0), unix.ESRCH) }, sendDREQs)
	return nil
}

// sendDREQs repeats itself against loss, since it doesn't read the answers.
func sendDREQs(udpPort uint16, messages []reaper.Message) {
	const copies, interval = 3, 100 * time.Millisecond
	host, err := netdev.Read()
	if err != nil {
		return // The peers are left to their timeouts.
	}
	var sources []netip.Addr
	for _, message := range messages {
		sources = append(sources, message.From)
	}
	sender, err := udp.OpenSender(udp.Config{Addresses: link.Addresses{Host: host}, Port: udpPort}, sources)
	if err != nil {
		return
	}
	defer sender.Close()
	header := wire.AppendManagementHeader(nil)
	for i := range copies {
		time.Sleep(time.Duration(i) * interval)
		for _, message := range messages {
			route := link.Route{Source: message.From, Addr: message.To, QPN: wire.ManagementQP}
			_ = sender.Send(&route, header, [][]byte{message.Datagram}) // Only memory that faults is an error.
		}
		sender.Flush()
	}
}
