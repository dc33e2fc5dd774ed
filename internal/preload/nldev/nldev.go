// Package nldev answers the queries of RDMA netlink, as Linux's nldev.c does: those of iproute2's
// `rdma`, rdma-core and UCX. It changes nothing, and knows nothing of the engine.
package nldev

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/softverbs/softverbs/internal/device/monitor"
)

// Device is what the answers say.
type Device struct {
	Index, InterfaceIndex                uint32
	Name, VerbsName, Firmware, Interface string
	GUID, Capabilities                   uint64
	Up                                   bool
	// Counters and Resources are called only for a request that needs them.
	Counters  func() (map[string]uint64, error)
	Resources func() ([]monitor.Resource, error)
}

// Answer returns the datagrams that answer one from the socket at a netlink port.
func Answer(devices []Device, port uint32, datagram []byte) (replies [][]byte) {
	for _, r := range parseRequests(datagram) {
		if r.flags&unix.NLM_F_REQUEST == 0 {
			continue
		}
		bodies, err := r.execute(devices)
		var flags uint16
		if r.isDump() {
			flags = unix.NLM_F_MULTI
		}
		for _, body := range bodies {
			replies = append(replies, r.reply(r.kind, flags, port, body))
		}
		switch {
		case err == nil && r.isDump():
			replies = append(replies, r.reply(unix.NLMSG_DONE, flags, port, status(nil)))
		case err != nil || r.flags&unix.NLM_F_ACK != 0:
			replies = append(replies, r.reply(unix.NLMSG_ERROR, unix.NLM_F_CAPPED, port, append(status(err), r.header...)))
		}
	}
	return replies
}

func status(err error) []byte {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	if err != nil && !isErrno {
		errno = syscall.EIO
	}
	return native.AppendUint32(nil, -uint32(errno))
}

// deviceQueries has the commands that are about one device. Each returns the bodies of its replies.
var deviceQueries = map[command]func(*Device, *request) ([]attributes, error){
	cmdGet: (*Device).get, cmdPortGet: (*Device).getPort, cmdGetChardev: (*Device).getChardev,
	cmdStatGet: (*Device).getStatistics, cmdStatGetStatus: (*Device).getStatistics, cmdResGet: (*Device).getSummary,
	cmdResQPGet: (*Device).getResources, cmdResCMIDGet: (*Device).getResources, cmdResCQGet: (*Device).getResources,
	cmdResMRGet: (*Device).getResources, cmdResPDGet: (*Device).getResources, cmdResContextGet: (*Device).getResources,
	cmdResSRQGet: (*Device).getResources,
}

func (r *request) command() command { return command(r.kind & (1<<commandBits - 1)) }

func (r *request) execute(devices []Device) (bodies []attributes, err error) {
	if r.kind>>commandBits != client {
		return nil, syscall.EINVAL
	}
	r.attributes, err = parseAttributes(r.body)
	query := deviceQueries[r.command()]
	switch {
	case err != nil:
		return nil, err
	case r.command() == cmdSysGet:
		// A device belongs to one network namespace, and a fork does registered memory no harm.
		return []attributes{attributes{}.u8(attrNetnsMode, 0).u8(attrCopyOnFork, 1)}, nil
	case r.command() == cmdGetChardev && r.chardevType() == "rdma_cm":
		return []attributes{chardev("rdma_cm", 4)}, nil
	case query == nil:
		return nil, syscall.EOPNOTSUPP
	}
	chosen, err := r.choose(devices)
	if err != nil {
		return nil, err
	}
	for i := range chosen {
		more, err := query(&chosen[i], r)
		if err != nil {
			return nil, err
		}
		bodies = append(bodies, more...)
	}
	return bodies, nil
}

// choose returns the devices that a request is about.
func (r *request) choose(devices []Device) ([]Device, error) {
	if r.isDump() && (r.command() == cmdGet || r.command() == cmdResGet) {
		return devices, nil
	}
	index, named := r.number(attrDevIndex)
	port, hasPort := r.number(attrPortIndex)
	at := slices.IndexFunc(devices, func(d Device) bool { return d.Index == index })
	if !named || at < 0 || hasPort && port != 1 {
		return nil, syscall.EINVAL
	}
	return devices[at : at+1], nil
}

// handle starts every reply about a device.
func (d *Device) handle() attributes {
	return attributes{}.u32(attrDevIndex, d.Index).text(attrDevName, d.Name)
}

func (d *Device) get(*request) ([]attributes, error) {
	const channelAdapter = 1
	// Here the port's index is the number of ports.
	a := d.handle().u32(attrPortIndex, 1).u64(attrCapFlags, d.Capabilities).text(attrFirmware, d.Firmware)
	a = a.u64(attrNodeGUID, d.GUID).u64(attrSysImageGUID, d.GUID)
	return []attributes{a.u8(attrNodeType, channelAdapter).text(attrProtocol, "roce")}, nil
}

func (d *Device) getPort(*request) ([]attributes, error) {
	const down, active, disabled, linkUp = 1, 4, 3, 5
	a := d.handle().u32(attrPortIndex, 1).u32(attrNetdevIndex, d.InterfaceIndex).text(attrNetdevName, d.Interface)
	if d.Up {
		return []attributes{a.u8(attrPortState, active).u8(attrPortPhysState, linkUp)}, nil
	}
	return []attributes{a.u8(attrPortState, down).u8(attrPortPhysState, disabled)}, nil
}

func (r *request) chardevType() string {
	return strings.TrimRight(string(r.attributes[attrChardevType]), "\x00")
}

// chardev describes a file in /dev/infiniband, each of which is a link to /dev/null.
func chardev(name string, abi uint64) attributes {
	return attributes{}.u64(attrChardev, unix.Mkdev(1, 3)).u64(attrChardevABI, abi).text(attrChardevName, name)
}

func (d *Device) getChardev(r *request) ([]attributes, error) {
	if r.chardevType() != "uverbs" {
		return nil, syscall.ENOENT
	}
	return []attributes{chardev(d.VerbsName, 1)}, nil
}

func (d *Device) getStatistics(r *request) ([]attributes, error) {
	// No counter is ever bound to a QP or a region.
	if _, ofResources := r.number(attrStatResource); ofResources {
		if r.isDump() {
			return nil, nil
		}
		return []attributes{d.handle().u32(attrPortIndex, 1).u32(attrStatMode, 0)}, nil
	}
	counters, err := d.Counters()
	if err != nil {
		return nil, err
	}
	var table attributes
	for index, name := range slices.Sorted(maps.Keys(counters)) {
		entry := attributes{}.text(attrCounterName, name)
		if r.command() == cmdStatGetStatus {
			entry = entry.u32(attrCounterIndex, uint32(index))
		} else {
			entry = entry.u64(attrCounterValue, counters[name])
		}
		table = table.bytes(attrCounterEntry, entry)
	}
	return []attributes{d.handle().u32(attrPortIndex, 1).bytes(attrCounters, table)}, nil
}
