package fault

import (
	"slices"
	"syscall"
)

// Call is a function of libibverbs or librdmacm that can fail on a card. Its other spellings, such as
// ibv_create_cq_ex, count as the same call, and so does librdmacm's own use of it.
type Call struct {
	Name string
	// Errno is how it fails unless the user says.
	Errno syscall.Errno
	// Events holds the connection manager's events by which it can fail after it has returned.
	Events []string
	// Routine says that it fails on a working card too, so a sweep tries it.
	Routine bool
	// entries holds the engine's entry points that stand for it, if they have other names.
	entries []string
}

// The events of Call.Events, as librdmacm names them.
const (
	EventRejected    = "REJECTED"
	EventUnreachable = "UNREACHABLE"
	EventAddrError   = "ADDR_ERROR"
	EventRouteError  = "ROUTE_ERROR"
)

func routine(name string, errno syscall.Errno, entries ...string) Call {
	return Call{Name: name, Errno: errno, Routine: true, entries: entries}
}

// rare is for a call that fails only if it is misused or the device has failed.
func rare(name string, errno syscall.Errno, entries ...string) Call {
	return Call{Name: name, Errno: errno, entries: entries}
}

func (c Call) withEvents(events ...string) Call {
	c.Events = events
	return c
}

// Calls lists them all.
var Calls = []Call{
	routine("ibv_get_device_list", syscall.ENOMEM),
	routine("ibv_open_device", syscall.ENOMEM),
	rare("ibv_query_device", syscall.EIO, "query_device"),
	rare("ibv_query_port", syscall.EIO, "query_port"),
	rare("ibv_query_gid", syscall.EIO, "query_gid"),
	rare("ibv_query_gid_table", syscall.EIO, "query_gid_table"),
	rare("ibv_get_async_event", syscall.EIO, "wait_take_async_event"),
	routine("ibv_alloc_pd", syscall.ENOMEM),
	rare("ibv_dealloc_pd", syscall.EIO),
	routine("ibv_alloc_td", syscall.ENOMEM, "alloc_td"),
	routine("ibv_alloc_parent_domain", syscall.ENOMEM, "alloc_parent_domain"),
	routine("ibv_reg_mr", syscall.ENOMEM, "ibv_reg_mr_iova2"),
	routine("ibv_rereg_mr", syscall.ENOMEM, "rereg_mr"),
	rare("ibv_dereg_mr", syscall.EIO),
	routine("ibv_advise_mr", syscall.ENOMEM, "advise_mr"),
	routine("ibv_alloc_mw", syscall.ENOMEM, "alloc_mw"),
	routine("ibv_bind_mw", syscall.ENOMEM, "bind_mw"),
	rare("ibv_dealloc_mw", syscall.EIO, "dealloc_mw"),
	routine("ibv_alloc_dm", syscall.ENOMEM, "alloc_dm"),
	routine("ibv_reg_dm_mr", syscall.ENOMEM, "reg_dm_mr"),
	rare("ibv_free_dm", syscall.EIO, "free_dm"),
	routine("ibv_create_comp_channel", syscall.EMFILE),
	routine("ibv_create_cq", syscall.ENOMEM, "create_cq"),
	routine("ibv_resize_cq", syscall.ENOMEM),
	rare("ibv_destroy_cq", syscall.EIO, "destroy_cq"),
	rare("ibv_req_notify_cq", syscall.EIO, "arm_cq"),
	rare("ibv_get_cq_event", syscall.EINTR, "wait_take_cq_event"),
	rare("ibv_poll_cq", syscall.EIO, "poll_cq"),
	routine("ibv_create_qp", syscall.ENOMEM, "create_qp", "create_xrc_target"),
	routine("ibv_open_qp", syscall.ENOMEM, "open_qp"),
	routine("ibv_modify_qp", syscall.ETIMEDOUT),
	rare("ibv_query_qp", syscall.EIO),
	rare("ibv_destroy_qp", syscall.EIO, "destroy_qp"),
	routine("ibv_post_send", syscall.ENOMEM, "post_send"),
	routine("ibv_wr_complete", syscall.ENOMEM, "post_built"),
	routine("ibv_post_recv", syscall.ENOMEM),
	routine("ibv_create_srq", syscall.ENOMEM, "ibv_create_srq", "create_srq_ex"),
	rare("ibv_modify_srq", syscall.EIO),
	rare("ibv_query_srq", syscall.EIO),
	rare("ibv_destroy_srq", syscall.EIO),
	routine("ibv_post_srq_recv", syscall.ENOMEM, "post_srq_recv"),
	routine("ibv_open_xrcd", syscall.ENOMEM, "open_xrcd"),
	rare("ibv_close_xrcd", syscall.EIO, "close_xrcd"),
	routine("ibv_create_ah", syscall.ETIMEDOUT),
	rare("ibv_destroy_ah", syscall.EIO),
	routine("ibv_attach_mcast", syscall.ENOMEM),
	rare("ibv_detach_mcast", syscall.EIO),
	routine("mlx5dv_create_mkey", syscall.ENOMEM, "mlx5_create_mkey"),
	rare("mlx5dv_destroy_mkey", syscall.EIO),

	routine("rdma_create_event_channel", syscall.EMFILE, "create_event_channel"),
	rare("rdma_get_cm_event", syscall.EINTR, "wait_take_cm_event"),
	routine("rdma_create_id", syscall.ENOMEM),
	rare("rdma_migrate_id", syscall.ENOMEM, "migrate_id"),
	rare("rdma_set_option", syscall.EINVAL),
	routine("rdma_bind_addr", syscall.EADDRINUSE),
	routine("rdma_listen", syscall.EADDRINUSE),
	routine("rdma_resolve_addr", syscall.ENODEV, "resolve_addr").withEvents(EventAddrError),
	routine("rdma_resolve_route", syscall.ENOMEM, "resolve_route").withEvents(EventRouteError),
	routine("rdma_connect", syscall.ENOMEM, "connect_id").withEvents(EventRejected, EventUnreachable),
	routine("rdma_accept", syscall.ENOMEM, "accept_id").withEvents(EventRejected, EventUnreachable),
	rare("rdma_establish", syscall.EINVAL),
	rare("rdma_reject", syscall.EINVAL),
	rare("rdma_disconnect", syscall.EINVAL, "disconnect_id"),
	routine("rdma_join_multicast", syscall.ENOMEM, "join_multicast"),
	rare("rdma_leave_multicast", syscall.EADDRNOTAVAIL),
}

// CallAt returns the call that one of the engine's entry points stands for, or nil.
func CallAt(entry string) *Call {
	return findCall(func(c Call) bool { return len(c.entries) == 0 && c.Name == entry || slices.Contains(c.entries, entry) })
}

// CallNamed returns a call, or nil.
func CallNamed(name string) *Call { return findCall(func(c Call) bool { return c.Name == name }) }

func findCall(matches func(Call) bool) *Call {
	if i := slices.IndexFunc(Calls, matches); i >= 0 {
		return &Calls[i]
	}
	return nil
}
