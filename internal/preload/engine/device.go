package main

// #include "boundary.h"
import "C"

import (
	"encoding/binary"
	"math"
	"math/bits"
	"syscall"
	"time"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
)

const (
	vendorID         = C.SV_VENDOR_ID
	firmware         = "1.0.0"
	portCapabilities = C.IBV_PORT_CM_SUP | C.IBV_PORT_IP_BASED_GIDS
	// The port reports four lanes of 25 Gb/s.
	width4X, speedEDR   = 2, 32
	linkUp, grhRequired = 5, 1
)

func nodeGUID(c *C.struct_sv_device) uint64 { return binary.BigEndian.Uint64(as[[8]byte](&c.guid)[:]) }

// swap32 converts between the host's byte order and the network's.
func swap32(value uint32) uint32 {
	var bytes [4]byte
	binary.BigEndian.PutUint32(bytes[:], value)
	return binary.NativeEndian.Uint32(bytes[:])
}

func mtuCode(bytes int) C.int { return C.int(max(bits.Len(uint(bytes))-8, 0)) }

func checkPort(port uint32) error {
	if port != 1 {
		return errs.Invalid("the device has port 1 only, not port %d", port)
	}
	return nil
}

//export sv_query_device
func sv_query_device(c *C.struct_ibv_context, attr *C.struct_ibv_device_attr_ex) C.int {
	return withDevice(c, func(dev *openDevice) error {
		dev.describe(attr)
		return nil
	})
}

func (dev *openDevice) describe(attr *C.struct_ibv_device_attr_ex) {
	c := dev.caps
	*attr = C.struct_ibv_device_attr_ex{orig_attr: dev.attributes(), max_dm_size: C.uint64_t(c.DeviceMemory), phys_port_cnt_ex: 1}
	attr.device_cap_flags_ex = C.uint64_t(attr.orig_attr.device_cap_flags)
	if c.Timestamps {
		attr.completion_timestamp_mask = math.MaxUint64
		attr.hca_core_clock = C.uint64_t(time.Millisecond) // in kHz
	}
	if c.OnDemand {
		messages := C.IBV_ODP_SUPPORT_SEND | C.IBV_ODP_SUPPORT_RECV | when[C.uint32_t](c.SRQ, C.IBV_ODP_SUPPORT_SRQ_RECV)
		attr.odp_caps.general_caps = C.IBV_ODP_SUPPORT | when[C.uint64_t](c.ImplicitOnDemand, C.IBV_ODP_SUPPORT_IMPLICIT)
		attr.odp_caps.per_transport_caps = C.struct_sv_odp_transports{
			rc: messages | C.IBV_ODP_SUPPORT_WRITE | C.IBV_ODP_SUPPORT_READ |
				when[C.uint32_t](c.Atomics, C.IBV_ODP_SUPPORT_ATOMIC) |
				when[C.uint32_t](c.FlushGlobal || c.FlushPersistent, C.IBV_ODP_SUPPORT_FLUSH) |
				when[C.uint32_t](c.AtomicWrite, C.IBV_ODP_SUPPORT_ATOMIC_WRITE),
			uc: when(c.UC, messages|C.IBV_ODP_SUPPORT_WRITE),
			ud: when(c.UD, messages),
		}
		const rcOnly = C.IBV_ODP_SUPPORT_RECV | C.IBV_ODP_SUPPORT_FLUSH | C.IBV_ODP_SUPPORT_ATOMIC_WRITE
		attr.xrc_odp_caps = when(c.HasXRC(), attr.odp_caps.per_transport_caps.rc&^rcOnly)
	}
}

func capabilityFlags(c *verbs.Caps) C.uint {
	return C.IBV_DEVICE_SYS_IMAGE_GUID | C.IBV_DEVICE_RC_RNR_NAK_GEN | C.IBV_DEVICE_CURR_QP_STATE_MOD |
		when[C.uint](c.HasXRC(), C.IBV_DEVICE_XRC) | when[C.uint](c.ResizeSRQ, C.IBV_DEVICE_SRQ_RESIZE) | when[C.uint](c.Windows1, C.IBV_DEVICE_MEM_WINDOW) |
		when[C.uint](c.Windows2, C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) | when[C.uint](c.FastRegistration, C.IBV_DEVICE_MEM_MGT_EXTENSIONS)
}

func (dev *openDevice) attributes() C.struct_ibv_device_attr {
	const ackDelay = 15
	c := dev.caps
	a := C.struct_ibv_device_attr{
		max_mr_size: math.MaxUint64, page_size_cap: 0xfffff000, vendor_id: vendorID, vendor_part_id: 1,
		max_qp: C.int(c.MaxQPs), max_qp_wr: C.int(c.MaxQueueDepth), max_sge: C.int(c.MaxSGEs), max_sge_rd: C.int(c.MaxSGEs),
		max_cq: C.int(c.MaxCQs), max_cqe: C.int(c.MaxCQDepth), max_mr: C.int(c.MaxRegions), max_pd: C.int(c.MaxPDs),
		max_qp_rd_atom: C.int(c.MaxReadsAndAtomics), max_qp_init_rd_atom: C.int(c.MaxReadsAndAtomics),
		max_res_rd_atom: C.int(c.MaxReadsAndAtomics * c.MaxQPs), atomic_cap: when[C.int](c.Atomics, C.IBV_ATOMIC_HCA),
		max_mw: when(c.Windows1 || c.Windows2, C.int(c.MaxWindows)), max_ah: when(c.UD, C.int(c.MaxAHs)),
		max_pkeys: 1, local_ca_ack_delay: ackDelay, phys_port_cnt: 1,
		device_cap_flags: capabilityFlags(c),
	}
	if c.SRQ {
		a.max_srq = C.int(c.MaxSRQs)
		a.max_srq_wr = a.max_qp_wr
		a.max_srq_sge = a.max_sge
	}
	if c.Multicast {
		a.max_mcast_grp = C.int(c.MaxMulticastGroups)
		a.max_mcast_qp_attach = C.int(c.MaxMulticastQPs)
		a.max_total_mcast_qp_attach = a.max_mcast_grp * a.max_mcast_qp_attach
	}
	copy(as[[64]byte](&a.fw_ver)[:], firmware)
	binary.BigEndian.PutUint64(as[[8]byte](&a.node_guid)[:], nodeGUID(dev.c))
	a.sys_image_guid = a.node_guid
	return a
}

//export sv_query_port
func sv_query_port(c *C.struct_ibv_context, port C.uint32_t, attr *C.struct_ibv_port_attr) C.int {
	return withDevice(c, func(dev *openDevice) error {
		dev.Refresh()
		*attr = C.struct_ibv_port_attr{
			state: C.IBV_PORT_ACTIVE, phys_state: linkUp, link_layer: C.IBV_LINK_LAYER_ETHERNET,
			max_mtu: mtuCode(dev.caps.MaxMTU), active_mtu: mtuCode(dev.nic.MTU()),
			gid_tbl_len: device.GIDTableSize, pkey_tbl_len: 1, max_vl_num: 1, max_msg_sz: C.uint32_t(dev.caps.MaxMessage),
			port_cap_flags: portCapabilities,
			active_width:   width4X, active_speed: speedEDR, active_speed_ex: speedEDR, flags: grhRequired,
		}
		if !dev.First().Active() {
			const portDown, linkDisabled = 1, 3
			attr.state = portDown
			attr.phys_state = linkDisabled
		}
		return checkPort(uint32(port))
	})
}

// gidEntry describes an entry of the GID table that is not empty.
func (dev *openDevice) gidEntry(index int) C.struct_ibv_gid_entry {
	addr := dev.port.GIDs[index]
	entry := C.struct_ibv_gid_entry{gid: addr.As16(), gid_index: C.uint32_t(index), port_num: 1, gid_type: C.IBV_GID_TYPE_ROCE_V2}
	if dev.port.IsRoCEv1(index) {
		entry.gid_type = C.IBV_GID_TYPE_ROCE_V1
	}
	if owner := dev.port.Interface(addr); owner != nil {
		entry.ndev_ifindex = C.uint32_t(owner.Index)
	}
	return entry
}

//export sv_query_gid
func sv_query_gid(c *C.struct_ibv_context, port, index C.uint32_t, entry *C.struct_ibv_gid_entry) C.int {
	return withDevice(c, func(dev *openDevice) error {
		dev.Refresh()
		if err := checkPort(uint32(port)); err != nil {
			return err
		}
		switch {
		case index >= device.GIDTableSize:
			return errs.Invalid("GID index %d lies outside the table of %d", index, device.GIDTableSize)
		case !dev.port.GIDs[index].IsValid():
			return errEmptyGID
		}
		*entry = dev.gidEntry(int(index))
		return nil
	})
}

// This compiles only while C and Go agree on the size of the table.
var _ [device.GIDTableSize]struct{} = [C.SV_GID_TABLE_SIZE]struct{}{}

// sv_query_gid_table gives the entries that are not empty. There is room for a whole table.
//
//export sv_query_gid_table
func sv_query_gid_table(c *C.struct_ibv_context, entries *C.struct_ibv_gid_entry, count *C.size_t) C.int {
	return withDevice(c, func(dev *openDevice) error {
		dev.Refresh()
		table := as[[device.GIDTableSize]C.struct_ibv_gid_entry](entries)[:0]
		for index, addr := range dev.port.GIDs {
			if addr.IsValid() {
				table = append(table, dev.gidEntry(index))
			}
		}
		*count = C.size_t(len(table))
		return nil
	})
}

//export sv_query_rt_values
func sv_query_rt_values(c *C.struct_ibv_context, values *C.struct_ibv_values_ex) C.int {
	return withDevice(c, func(dev *openDevice) error {
		switch {
		case !dev.caps.Timestamps:
			return dev.caps.Missing(syscall.EOPNOTSUPP, "timestamps")
		case values.comp_mask&^C.IBV_VALUES_MASK_RAW_CLOCK != 0:
			return errs.Invalid("unknown values %#x", values.comp_mask)
		}
		// As on a card, the nanoseconds field holds the whole count of ticks.
		values.raw_clock = C.struct_timespec{tv_nsec: C.long(dev.First().Now())}
		return nil
	})
}
