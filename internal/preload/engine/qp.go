package main

// #include "boundary.h"
import "C"

import (
	"errors"
	"math"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/softverbs/softverbs/internal/device"
	"github.com/softverbs/softverbs/internal/transport"
	"github.com/softverbs/softverbs/internal/verbs"
	"github.com/softverbs/softverbs/internal/verbs/errs"
	"github.com/softverbs/softverbs/internal/wire"
)

type queuePair struct {
	eventSource
	c         *C.struct_sv_qp
	qp        *transport.QP
	shard     *device.Shard
	signalAll C.int
	// address is as the program gave it, with the fields that RoCE ignores.
	address C.struct_ibv_ah_attr
	groups  map[netip.Addr]bool
	// receive holds the scatter list of the receive that was taken last.
	receive []transport.SGE
	// keyRequests has the rest of each built request that configures a key. The builder's lock guards it.
	keyRequests map[*C.struct_ibv_send_wr]*keyRequest
}

func (q *queuePair) release() error {
	if err := q.qp.Destroy(); err != nil {
		return err
	}
	q.qp.DropCompletions()
	return q.endEvents(&q.c.ex.qp_base.events_completed)
}

// sendOps gives the operation of each bit of send_ops_flags. Bit 10 is TSO.
var sendOps = map[int]verbs.Op{
	0: verbs.OpWrite, 1: verbs.OpWriteImmediate, 2: verbs.OpSend, 3: verbs.OpSendImmediate,
	4: verbs.OpRead, 5: verbs.OpCompareSwap, 6: verbs.OpFetchAdd, 7: verbs.OpInvalidate,
	8: verbs.OpBind, 9: verbs.OpSendInvalidate, 11: verbs.OpFlush, 12: verbs.OpAtomicWrite,
}

// requestedOps returns a bit for each opcode that the program may build.
func (dev *openDevice) requestedOps(kind verbs.QPKind, flags C.uint64_t) (opcodes uint64, err error) {
	if dev.caps.Behavior.NoExtendedQPs {
		return 0, dev.caps.Missing(syscall.EOPNOTSUPP, "the ibv_wr calls")
	}
	for flag := range 64 {
		if flags&(1<<flag) == 0 {
			continue
		}
		op, known := sendOps[flag]
		if !known {
			return 0, unsupported("such send operation")
		}
		if err := dev.nic.CheckOp(kind, op); err != nil {
			return 0, errors.Join(unsupported("such QP"), err)
		}
		opcodes |= 1 << op
	}
	return opcodes, nil
}

func qpConfig(d *domain, attr *C.struct_ibv_qp_init_attr_ex) (config transport.QPConfig, err error) {
	switch {
	case attr.comp_mask&^(C.IBV_QP_INIT_ATTR_PD|C.IBV_QP_INIT_ATTR_XRCD|C.IBV_QP_INIT_ATTR_CREATE_FLAGS|C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0:
		return config, unsupported("TSO or receive-side scaling")
	case attr.comp_mask&C.IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 && attr.create_flags != 0:
		return config, unsupported("flags for creating a QP")
	case attr.qp_type < C.IBV_QPT_RC:
		return config, errs.Invalid("there is no QP type %d", attr.qp_type)
	case attr.qp_type > C.IBV_QPT_UD && attr.qp_type != C.IBV_QPT_XRC_SEND:
		return config, unsupported("raw packet or driver QPs")
	}
	receiveCQ, srq := attr.recv_cq, attr.srq
	if attr.qp_type == C.IBV_QPT_XRC_SEND {
		// It receives nothing, so programs leave anything in these.
		receiveCQ = attr.send_cq
		srq = nil
	}
	send, sendErr := findOn[*completionQueue](d.dev(), attr.send_cq)
	receive, receiveErr := findOn[*completionQueue](d.dev(), receiveCQ)
	shared, sharedErr := findOptionalOn[*sharedQueue](d.dev(), srq)
	if err := errors.Join(sendErr, receiveErr, sharedErr); err != nil {
		return config, err
	}
	config = transport.QPConfig{
		Kind: verbs.QPKind(attr.qp_type), PD: d.keys, SendCQ: send.cq, ReceiveCQ: receive.cq, SignalAll: attr.sq_sig_all != 0, RoundUp: true,
		QPSizes: transport.QPSizes{
			SendDepth: int(attr.cap.max_send_wr), ReceiveDepth: int(attr.cap.max_recv_wr),
			SendSGEs: int(attr.cap.max_send_sge), ReceiveSGEs: int(attr.cap.max_recv_sge), Inline: int(attr.cap.max_inline_data),
		},
	}
	if shared != nil {
		config.SRQ = shared.srq
	}
	return config, nil
}

// createQP makes a QP on the shard that suits its queues. An SRQ brings the keys of its own domain.
func createQP(d *domain, config transport.QPConfig) (qp *transport.QP, shard *device.Shard, err error) {
	domains := []*device.PDAffinity{d.spread}
	homes := []*device.QueueAffinity{&config.SendCQ.Owner.(*completionQueue).home, &config.ReceiveCQ.Owner.(*completionQueue).home}
	if config.SRQ != nil {
		shared := config.SRQ.Owner.(*sharedQueue)
		domains = append(domains, shared.pd.spread)
		homes = append(homes, &shared.home)
	}
	err = d.dev().Place(domains, homes, func(chosen *device.Shard) (err error) {
		shard = chosen
		qp, err = shard.NIC.CreateQP(config)
		return err
	})
	return qp, shard, err
}

//export sv_create_qp
func sv_create_qp(result **C.struct_sv_qp, attr *C.struct_ibv_qp_init_attr_ex) C.int {
	return locked(func() error {
		d, err := find[*domain](attr.pd)
		if err != nil {
			return err
		}
		config, err := qpConfig(d, attr)
		if err == nil && attr.comp_mask&C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0 {
			config.Ops, err = d.dev().requestedOps(config.Kind, attr.send_ops_flags)
		}
		if err != nil {
			return err
		}
		qp, shard, err := createQP(d, config)
		if err != nil {
			return err
		}
		q := &queuePair{eventSource: eventSource{object: d.child()}, qp: qp, shard: shard, signalAll: attr.sq_sig_all, groups: map[netip.Addr]bool{}}
		q.c = register[C.struct_sv_qp](q)
		qp.Owner = q
		q.c.ex.qp_base = C.struct_ibv_qp{
			context: d.context.c, qp_context: attr.qp_context, pd: attr.pd, send_cq: attr.send_cq, recv_cq: attr.recv_cq,
			srq: attr.srq, handle: newHandle(), qp_num: C.uint32_t(qp.Number()), qp_type: attr.qp_type,
		}
		sizes := qp.Sizes()
		q.c.cap = C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(sizes.SendDepth), max_recv_wr: C.uint32_t(sizes.ReceiveDepth),
			max_send_sge: C.uint32_t(sizes.SendSGEs), max_recv_sge: C.uint32_t(sizes.ReceiveSGEs), max_inline_data: C.uint32_t(sizes.Inline),
		}
		attr.cap = q.c.cap
		q.c.builder.operations = C.uint64_t(config.Ops)
		q.c.builder.oversize_error = C.int(d.dev().caps.OversizeErrno())
		if config.SRQ == nil && config.Kind != verbs.XRCSend && checker == nil {
			qp.NextReceive = q.nextReceive
			qp.WaitingReceives = q.waitingReceives
			qp.OnError = q.failed
			qp.CountUnpolledReceivesIn(word(&q.c.receives.unpolled))
		}
		q.share(config.SendCQ.Owner.(*completionQueue), config.ReceiveCQ.Owner.(*completionQueue))
		q.setHandle(&q.c.handle, unsafe.Pointer(q))
		*result = q.c
		return nil
	})
}

//export sv_destroy_qp
func sv_destroy_qp(c *C.struct_ibv_qp) C.int {
	if lookUp[*xrcTarget](c) != nil {
		return destroyEntry[*xrcTarget](c)
	}
	return destroyEntry[*queuePair](c)
}

//export sv_ibv_modify_qp
func sv_ibv_modify_qp(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, mask C.int) C.int {
	if t := lookUp[*xrcTarget](c); t != nil {
		return errno(t.modify(attr, verbs.Mask(mask)))
	}
	return with(c, func(q *queuePair) error { return q.modify(attr, verbs.Mask(mask)) })
}

// parseAttributes needs no lock.
func (dev *openDevice) parseAttributes(attr *C.struct_ibv_qp_attr, mask verbs.Mask) (a transport.Attributes, err error) {
	if attr == nil {
		return a, errNull
	}
	a = transport.Attributes{
		State: verbs.State(min(C.uint(attr.qp_state), math.MaxUint8)), NotifyDrained: attr.en_sqd_async_notify != 0,
		Access: verbs.Access(attr.qp_access_flags), QKey: uint32(attr.qkey), DestQP: wire.QPN(attr.dest_qp_num),
		MTU: 128 << min(C.uint(attr.path_mtu), 16), ReceivePSN: wire.NewPSN(uint32(attr.rq_psn)), SendPSN: wire.NewPSN(uint32(attr.sq_psn)),
		Timeout: uint8(attr.timeout), RNRTimer: uint8(attr.min_rnr_timer), Retries: uint8(attr.retry_cnt), RNRRetries: uint8(attr.rnr_retry),
		InitiatorDepth: uint8(attr.max_rd_atomic), ResponderResources: uint8(attr.max_dest_rd_atomic),
		Port: uint8(attr.port_num), PKeyIndex: uint16(attr.pkey_index),
	}
	if mask&verbs.SetDest != 0 {
		a.Dest, err = dev.destination(&attr.ah_attr)
	}
	return a, err
}

func (q *queuePair) modify(attr *C.struct_ibv_qp_attr, mask verbs.Mask) error {
	a, err := q.dev().parseAttributes(attr, mask)
	if err != nil {
		return err
	}
	if err := q.qp.Modify(a, mask); err != nil {
		return err
	}
	if mask&verbs.SetDest != 0 {
		q.address = attr.ah_attr
	}
	if q.qp.State() == verbs.Reset {
		q.qp.DropCompletions()
	}
	q.c.ex.qp_base.state = C.int(q.qp.State())
	q.updateReceiveMode()
	return nil
}

func (dev *openDevice) qpAttributes(a transport.Attributes) C.struct_ibv_qp_attr {
	return C.struct_ibv_qp_attr{
		qp_state: C.int(a.State), cur_qp_state: C.int(a.State), sq_draining: bit(a.StillDraining), en_sqd_async_notify: bit(a.NotifyDrained),
		qp_access_flags: C.uint32_t(a.Access), qkey: C.uint32_t(a.QKey), dest_qp_num: C.uint32_t(a.DestQP), ah_attr: addressAttributes(a.Dest),
		path_mtu: mtuCode(a.MTU), rq_psn: C.uint32_t(a.ReceivePSN), sq_psn: C.uint32_t(a.SendPSN),
		timeout: C.uint8_t(a.Timeout), min_rnr_timer: C.uint8_t(a.RNRTimer), retry_cnt: C.uint8_t(a.Retries), rnr_retry: C.uint8_t(a.RNRRetries),
		max_rd_atomic: C.uint8_t(a.InitiatorDepth), max_dest_rd_atomic: C.uint8_t(a.ResponderResources),
		port_num: C.uint8_t(a.Port), pkey_index: C.uint16_t(a.PKeyIndex),
	}
}

//export sv_ibv_query_qp
func sv_ibv_query_qp(c *C.struct_ibv_qp, attr *C.struct_ibv_qp_attr, _ C.int, made *C.struct_ibv_qp_init_attr) C.int {
	if attr == nil || made == nil {
		return errno(errNull)
	}
	if t := lookUp[*xrcTarget](c); t != nil {
		return errno(t.query(attr, made))
	}
	return with(c, func(q *queuePair) error {
		if caps := q.dev().caps; caps.Behavior.NoQueryQP {
			return caps.Missing(syscall.EOPNOTSUPP, "ibv_query_qp")
		}
		*attr = q.dev().qpAttributes(q.qp.Query())
		attr.cap = q.c.cap
		attr.ah_attr = q.address
		c.state = attr.qp_state
		*made = C.struct_ibv_qp_init_attr{
			qp_context: c.qp_context, send_cq: c.send_cq, recv_cq: c.recv_cq, srq: c.srq,
			cap: q.c.cap, qp_type: c.qp_type, sq_sig_all: q.signalAll,
		}
		return nil
	})
}
