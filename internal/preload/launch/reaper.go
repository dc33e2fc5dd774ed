package launch

import (
	"errors"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/fault/fabric"
	"github.com/softverbs/softverbs/internal/link"
	"github.com/softverbs/softverbs/internal/link/udp"
	"github.com/softverbs/softverbs/internal/preload/reaper"
	"github.com/softverbs/softverbs/internal/sys/netdev"
	"github.com/softverbs/softverbs/internal/wire"
)

// ReaperCommand is the hidden command that must call Reaper with its arguments.
const ReaperCommand = "reaper"

// listenerFD is where a reaper finds its socket.
const listenerFD = 3

// StartReaper starts a process that disconnects the connections of this one, and of its children,
// when they die. It returns the variable that leads them to it. It obeys the fabric, if there is one.
//
// The reaper must not become the program's child, as an orphan would if the program adopts orphans.
// The first process of a PID namespace always does, and so has no reaper.
func StartReaper(fabricDirectory string) (variable string, err error) {
	if os.Getpid() == 1 {
		return reaper.Variable + "=", nil
	}
	var adopts int32
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&adopts)), 0)
	if adopts != 0 {
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
		defer func() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }()
	}
	listener, name, err := reaper.Listen()
	if err != nil {
		return "", err
	}
	defer func() { _ = listener.Close() }()
	// Through a go-between, so that the program has no child that it didn't start.
	goBetween := reaperCommand(listener, strconv.Itoa(os.Getpid()), "detach")
	if fabricDirectory != "" {
		if fabricDirectory, err = filepath.Abs(fabricDirectory); err != nil {
			return "", err
		}
	}
	goBetween.Env = append(os.Environ(), fabric.Variable+"="+fabricDirectory)
	return reaper.Variable + "=" + name, goBetween.Run()
}

func reaperCommand(listener *os.File, arguments ...string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{"softverbs", ReaperCommand}, arguments...), Dir: "/",
		ExtraFiles: []*os.File{listener}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}

// Reaper is the process that StartReaper starts.
func Reaper(arguments []string) error {
	program, err := strconv.Atoi(arguments[0])
	if err != nil {
		return err
	}
	listener := os.NewFile(listenerFD, "listener")
	if len(arguments) > 1 {
		// The reaper must not hold the program's pipes open. Before Linux 5.11 it does, until it ends.
		_ = unix.CloseRange(listenerFD+1, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
		return reaperCommand(listener, arguments[0]).Start()
	}
	reaper.Serve(listener, func() bool { return !errors.Is(unix.Kill(program, 0), unix.ESRCH) }, sendWhenPassable)
	return nil
}

// sendWhenPassable holds back the messages that a fabric's rules would lose, for about as long as
// Linux would repeat them.
func sendWhenPassable(udpPort uint16, messages []reaper.Message) {
	const patience, interval = time.Minute, 100 * time.Millisecond
	directory := os.Getenv(fabric.Variable)
	atDeath := fabric.RulesIn(directory)
	for giveUp := time.Now().Add(patience); len(messages) > 0 && time.Now().Before(giveUp); time.Sleep(interval) {
		rules := fabric.RulesIn(directory)
		var passable, blocked []reaper.Message
		for _, message := range messages {
			switch {
			case rules.IsOff(message.From), rules.Cuts(message.From).Count > atDeath.Cuts(message.From).Count:
			case rules.Blocks(message.From, message.To):
				blocked = append(blocked, message)
			default:
				passable = append(passable, message)
			}
		}
		if len(passable) > 0 {
			send(udpPort, passable)
		}
		messages = blocked
	}
}

// send repeats itself against loss, since it doesn't read the answers.
func send(udpPort uint16, messages []reaper.Message) {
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
	for i := range copies {
		time.Sleep(time.Duration(i) * interval)
		for _, message := range messages {
			sendOne(sender, message)
		}
	}
}

// sendOne sends at once, so that a QP's ACK arrives before the DREQ that ends it.
func sendOne(sender link.Link, message reaper.Message) {
	route := link.Route{Source: message.From, Addr: message.To, QPN: wire.ManagementQP}
	header, payload := wire.AppendManagementHeader(nil), [][]byte{message.Datagram}
	if message.IsAck {
		if len(message.Datagram) != wire.BTHSize+wire.AETHSize {
			return
		}
		header, payload = message.Datagram, nil
		route.QPN = wire.BTH(header).DestQP()
	}
	_ = sender.Send(&route, header, payload) // Only memory that faults is an error.
	sender.Flush()
}
