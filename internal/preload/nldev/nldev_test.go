package nldev

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/monitor"
	"github.com/softverbs/softverbs/internal/preload/sysfs"
)

const (
	testPort = 4242
	// pageSize is what libmnl's users read a reply into.
	pageSize = 4096
)

func testDevices() []Device {
	addr := netip.MustParseAddrPort("[fd00::1]:7471")
	var resources []monitor.Resource
	for _, l := range listings {
		for number := range uint32(2*entriesPerMessage + 1) {
			resources = append(resources, monitor.Resource{Kind: l.kind, Number: number, PD: 1, Context: 1, QP: 1, Local: addr, Remote: addr})
		}
	}
	return []Device{{
		Name:      "softverbs0",
		Counters:  func() (map[string]uint64, error) { return sysfs.HardwareCounters(nil), nil },
		Resources: func() ([]monitor.Resource, error) { return resources, nil },
	}, {
		Index: 3, Name: "softverbs3",
		Counters:  func() (map[string]uint64, error) { return nil, errors.New("no ledger") },
		Resources: func() ([]monitor.Resource, error) { return nil, syscall.EACCES },
	}}
}

func query(c command, flags uint16, body attributes) []byte {
	return (&request{sequence: 9}).reply(client<<commandBits|uint16(c), unix.NLM_F_REQUEST|flags, 0, body)
}

func about(device uint32) attributes { return attributes{}.u32(attrDevIndex, device) }

var examples = map[string]struct {
	datagram []byte
	// replies counts the messages before the last, which is of the kind ending and carries errno.
	replies int
	ending  uint16
	errno   syscall.Errno
}{
	"all devices":         {query(cmdGet, unix.NLM_F_DUMP|unix.NLM_F_ACK, nil), 2, unix.NLMSG_DONE, 0},
	"one device":          {query(cmdGet, unix.NLM_F_ACK, about(3)), 1, unix.NLMSG_ERROR, 0},
	"no such device":      {query(cmdGet, 0, about(1)), 0, unix.NLMSG_ERROR, syscall.EINVAL},
	"no device named":     {query(cmdPortGet, 0, nil), 0, unix.NLMSG_ERROR, syscall.EINVAL},
	"no such port":        {query(cmdPortGet, 0, about(0).u32(attrPortIndex, 2)), 0, unix.NLMSG_ERROR, syscall.EINVAL},
	"a short index":       {query(cmdGet, 0, attributes{}.u8(attrDevIndex, 0)), 0, unix.NLMSG_ERROR, syscall.EINVAL},
	"a long attribute":    {query(cmdSysGet, 0, about(0)[:6]), 0, unix.NLMSG_ERROR, syscall.EINVAL},
	"a change":            {query(2, 0, about(0)), 0, unix.NLMSG_ERROR, syscall.EOPNOTSUPP},
	"a dump in parts":     {query(cmdResCMIDGet, unix.NLM_F_DUMP, about(0)), 3, unix.NLMSG_DONE, 0},
	"one resource":        {query(cmdResQPGet, unix.NLM_F_ACK, about(0).u32(attrLocalQPN, 5)), 1, unix.NLMSG_ERROR, 0},
	"no such resource":    {query(cmdResQPGet, 0, about(0).u32(attrLocalQPN, 99)), 0, unix.NLMSG_ERROR, syscall.ENOENT},
	"counters":            {query(cmdStatGet, unix.NLM_F_ACK, about(0)), 1, unix.NLMSG_ERROR, 0},
	"counters that fail":  {query(cmdStatGet, 0, about(3)), 0, unix.NLMSG_ERROR, syscall.EIO},
	"resources that fail": {query(cmdResGet, 0, about(3)), 0, unix.NLMSG_ERROR, syscall.EACCES},
	"a character device":  {query(cmdGetChardev, unix.NLM_F_ACK, about(0).text(attrChardevType, "uverbs")), 1, unix.NLMSG_ERROR, 0},
	"two requests":        {slices.Concat(query(cmdSysGet, 0, nil), query(cmdSysGet, unix.NLM_F_ACK, nil)), 2, unix.NLMSG_ERROR, 0},
}

func TestEachRequestEndsAsOnLinux(t *testing.T) {
	for name, c := range examples {
		replies := Answer(testDevices(), testPort, c.datagram)
		if len(replies) != c.replies+1 {
			t.Errorf("%s: %d messages, not %d", name, len(replies), c.replies+1)
			continue
		}
		last := parseRequests(replies[c.replies])[0]
		if errno := syscall.Errno(-native.Uint32(last.body)); last.kind != c.ending || errno != c.errno || last.sequence != 9 {
			t.Errorf("%s: the last message has type %d, error %v and sequence number %d", name, last.kind, errno, last.sequence)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for _, c := range examples {
		f.Add(c.datagram)
	}
	devices := testDevices()
	f.Fuzz(func(t *testing.T, datagram []byte) {
		for _, reply := range Answer(devices, testPort, datagram) {
			messages, err := syscall.ParseNetlinkMessage(reply)
			if err != nil || len(messages) != 1 || len(reply) > pageSize || messages[0].Header.Pid != testPort {
				t.Fatalf("the reply %x is malformed: %v", reply, err)
			}
			if messages[0].Header.Type < unix.NLMSG_MIN_TYPE {
				continue
			}
			if _, err := parseAttributes(messages[0].Data); err != nil {
				t.Fatalf("the attributes of %x are malformed", reply)
			}
		}
	})
}
