/*
 * The engine's entry points. Each is a Go function, exported as sv_NAME, that returns 0 or an errno
 * and never waits. A line here is all that the C library needs in order to define NAME:
 *
 *   SV_ERRNO    NAME returns the errno.
 *   SV_STATUS   NAME returns 0, or -1 and sets errno.
 *   SV_POINTER  NAME returns an object, or NULL and sets errno. Go's first parameter takes it.
 *   SV_ENTRY    defines nothing: hand-written C reaches the entry with SV_CALL.
 *
 * A PUBLIC function is a symbol of the library, and a HIDDEN one is for the library's own use.
 * This file is included once for each use, so it has no guard.
 */
#ifndef SV_ERRNO
#define SV_ERRNO(scope, name, parameters, arguments) SV_ENTRY(name, parameters)
#define SV_STATUS(scope, name, parameters, arguments) SV_ENTRY(name, parameters)
#define SV_POINTER(scope, type, name, parameters, arguments) SV_ENTRY(name, (type **result, SV_LIST parameters))
#endif

/* The process */
SV_ENTRY(start, (struct sv_process *process))
SV_ENTRY(attach, (void))
SV_ENTRY(inject, (char *entry))
SV_ENTRY(flush_acks, (void))
SV_ENTRY(finish, (void))
SV_ENTRY(unmap, (uintptr_t start, uintptr_t end, uint64_t *event))
SV_ENTRY(restore, (uintptr_t start, uintptr_t end, uint64_t event))
SV_ENTRY(measure_segment, (uintptr_t start, size_t *length))
SV_ENTRY(present_files, (char *root, size_t size, bool counters))
SV_ENTRY(answer_netlink, (uint32_t port, void *request, size_t length))

/* softverbs check */
SV_ENTRY(check_freeing, (uintptr_t start, size_t length))
SV_ENTRY(check_allocated, (uintptr_t start, size_t length))
SV_ENTRY(check_returned, (uintptr_t start, size_t length))
SV_ENTRY(check_discarding, (uintptr_t start, size_t length, bool shared_too))
SV_ENTRY(check_stale_handle, (struct sv_handle *handle))
SV_ENTRY(post_recv, (struct sv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **bad))
SV_ENTRY(finish_check, (void))

/* The device */
SV_ENTRY(open_context, (struct ibv_context *context))
SV_ENTRY(close_context, (struct ibv_context *context))
SV_ENTRY(query_device, (struct ibv_context *context, struct ibv_device_attr_ex *attr))
SV_ENTRY(query_port, (struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr))
SV_ENTRY(query_gid, (struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry))
SV_ENTRY(query_gid_table, (struct ibv_context *context, struct ibv_gid_entry *entries, size_t *count))
SV_ENTRY(take_async_event, (struct ibv_context *context, struct ibv_async_event *event))
SV_ERRNO(HIDDEN, query_rt_values, (struct ibv_context *context, struct ibv_values_ex *values), (context, values))

/* Domains and memory */
SV_POINTER(PUBLIC, struct ibv_pd, ibv_alloc_pd, (struct ibv_context *context), (context))
SV_ERRNO(PUBLIC, ibv_dealloc_pd, (struct ibv_pd *pd), (pd))
SV_POINTER(HIDDEN, struct ibv_pd, alloc_parent_domain, (struct ibv_context *context, struct ibv_parent_domain_init_attr *attr), (context, attr))
SV_POINTER(HIDDEN, struct ibv_td, alloc_td, (struct ibv_context *context, struct ibv_td_init_attr *attr), (context, attr))
SV_ERRNO(HIDDEN, dealloc_td, (struct ibv_td *td), (td))
SV_POINTER(PUBLIC, struct ibv_mr, ibv_reg_mr_iova2, (struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access), (pd, addr, length, iova, access))
SV_ERRNO(PUBLIC, ibv_dereg_mr, (struct ibv_mr *mr), (mr))
SV_ENTRY(rereg_mr, (struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access))
SV_ERRNO(HIDDEN, advise_mr, (struct ibv_pd *pd, uint32_t advice, uint32_t flags, struct ibv_sge *list, uint32_t count), (pd, advice, flags, list, count))
SV_POINTER(HIDDEN, struct ibv_mw, alloc_mw, (struct ibv_pd *pd, int type), (pd, type))
SV_ERRNO(HIDDEN, bind_mw, (struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind), (qp, mw, bind))
SV_ERRNO(HIDDEN, dealloc_mw, (struct ibv_mw *mw), (mw))
SV_POINTER(HIDDEN, struct ibv_dm, alloc_dm, (struct ibv_context *context, struct ibv_alloc_dm_attr *attr), (context, attr))
SV_ERRNO(HIDDEN, free_dm, (struct ibv_dm *dm), (dm))
SV_ERRNO(HIDDEN, copy_to_dm, (struct ibv_dm *dm, uint64_t offset, void *host, size_t length), (dm, offset, host, length))
SV_ERRNO(HIDDEN, copy_from_dm, (void *host, struct ibv_dm *dm, uint64_t offset, size_t length), (host, dm, offset, length))
SV_POINTER(HIDDEN, struct ibv_mr, reg_dm_mr, (struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned access), (pd, dm, offset, length, access))

/* Completions */
SV_POINTER(PUBLIC, struct ibv_comp_channel, ibv_create_comp_channel, (struct ibv_context *context), (context))
SV_ERRNO(PUBLIC, ibv_destroy_comp_channel, (struct ibv_comp_channel *channel), (channel))
SV_ENTRY(create_cq, (struct sv_cq **result, struct ibv_context *context, struct ibv_cq_init_attr_ex *attr, bool extended))
SV_ERRNO(PUBLIC, ibv_resize_cq, (struct ibv_cq *cq, int depth), (cq, depth))
SV_ERRNO(HIDDEN, destroy_cq, (struct ibv_cq *cq), (cq))
SV_ENTRY(take_cq_event, (struct ibv_comp_channel *channel, struct ibv_cq **cq))
SV_ENTRY(attend, (struct sv_attendance *attendance))
SV_ENTRY(arm_cq, (struct sv_cq *cq, int solicited_only))
SV_ENTRY(poll_cq, (struct sv_cq *cq, int *count, struct ibv_wc *completions, uint64_t *times))

/* Queues */
SV_ENTRY(create_qp, (struct sv_qp **result, struct ibv_qp_init_attr_ex *attr))
SV_ERRNO(PUBLIC, ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask), (qp, attr, mask))
SV_ERRNO(PUBLIC, ibv_query_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init), (qp, attr, mask, init))
SV_ERRNO(HIDDEN, destroy_qp, (struct ibv_qp *qp), (qp))
SV_ENTRY(post_send, (struct sv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad))
SV_ENTRY(post_built, (struct sv_qp *qp, uint32_t first))
SV_ENTRY(flush_receives, (struct sv_qp *qp))
SV_POINTER(PUBLIC, struct ibv_srq, ibv_create_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *attr), (pd, attr))
SV_ERRNO(PUBLIC, ibv_modify_srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask))
SV_ERRNO(PUBLIC, ibv_query_srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr), (srq, attr))
SV_ERRNO(PUBLIC, ibv_destroy_srq, (struct ibv_srq *srq), (srq))
SV_ENTRY(post_srq_recv, (struct sv_srq *srq, struct ibv_recv_wr *list, struct ibv_recv_wr **bad))

/* XRC */
SV_POINTER(HIDDEN, struct ibv_xrcd, open_xrcd, (struct ibv_context *context, struct ibv_xrcd_init_attr *attr), (context, attr))
SV_ERRNO(HIDDEN, close_xrcd, (struct ibv_xrcd *xrcd), (xrcd))
SV_POINTER(HIDDEN, struct ibv_srq, create_srq_ex, (struct ibv_context *context, struct ibv_srq_init_attr_ex *attr), (context, attr))
SV_ERRNO(HIDDEN, get_srq_num, (struct ibv_srq *srq, uint32_t *number), (srq, number))
SV_ENTRY(create_xrc_target, (struct sv_qp **result, struct ibv_qp_init_attr_ex *attr))
SV_POINTER(HIDDEN, struct ibv_qp, open_qp, (struct ibv_context *context, struct ibv_qp_open_attr *attr), (context, attr))

/* Datagrams */
SV_POINTER(PUBLIC, struct ibv_ah, ibv_create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr))
SV_ERRNO(PUBLIC, ibv_destroy_ah, (struct ibv_ah *ah), (ah))
SV_STATUS(PUBLIC, ibv_init_ah_from_wc, (struct ibv_context *context, uint8_t port, struct ibv_wc *wc, void *grh, struct ibv_ah_attr *attr), (context, port, wc, grh, attr))
SV_ERRNO(PUBLIC, ibv_attach_mcast, (struct ibv_qp *qp, union ibv_gid *gid, uint16_t lid), (qp, gid, lid))
SV_ERRNO(PUBLIC, ibv_detach_mcast, (struct ibv_qp *qp, union ibv_gid *gid, uint16_t lid), (qp, gid, lid))

/* The connection manager */
SV_ENTRY(create_event_channel, (struct rdma_event_channel **result))
SV_ENTRY(destroy_event_channel, (struct rdma_event_channel *channel))
SV_ENTRY(take_cm_event, (struct rdma_event_channel *channel, struct rdma_cm_event **event))
SV_STATUS(PUBLIC, rdma_ack_cm_event, (struct rdma_cm_event *event), (event))
SV_STATUS(HIDDEN, write_cm_event, (struct rdma_cm_id *id, int event, int status, uint64_t argument), (id, event, status, argument))
SV_STATUS(PUBLIC, rdma_create_id, (struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, int space), (channel, id, context, space))
SV_STATUS(HIDDEN, destroy_id, (struct rdma_cm_id *id), (id))
SV_STATUS(HIDDEN, migrate_id, (struct rdma_cm_id *id, struct rdma_event_channel *channel), (id, channel))
SV_STATUS(PUBLIC, rdma_set_option, (struct rdma_cm_id *id, int level, int name, void *value, size_t size), (id, level, name, value, size))
SV_STATUS(PUBLIC, rdma_bind_addr, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr))
SV_STATUS(PUBLIC, rdma_listen, (struct rdma_cm_id *id, int backlog), (id, backlog))
SV_STATUS(HIDDEN, resolve_addr, (struct rdma_cm_id *id, struct sockaddr *source, struct sockaddr *dest), (id, source, dest))
SV_STATUS(HIDDEN, resolve_route, (struct rdma_cm_id *id), (id))
SV_STATUS(PUBLIC, rdma_init_qp_attr, (struct rdma_cm_id *id, struct ibv_qp_attr *attr, int *mask), (id, attr, mask))
SV_STATUS(HIDDEN, connect_id, (struct rdma_cm_id *id, struct rdma_conn_param *param), (id, param))
SV_STATUS(HIDDEN, accept_id, (struct rdma_cm_id *id, struct rdma_conn_param *param), (id, param))
SV_STATUS(PUBLIC, rdma_establish, (struct rdma_cm_id *id), (id))
SV_STATUS(PUBLIC, rdma_reject, (struct rdma_cm_id *id, void *data, uint8_t length), (id, data, length))
SV_STATUS(PUBLIC, rdma_reject_ece, (struct rdma_cm_id *id, void *data, uint8_t length), (id, data, length))
SV_STATUS(PUBLIC, rdma_notify, (struct rdma_cm_id *id, int event), (id, event))
SV_STATUS(HIDDEN, disconnect_id, (struct rdma_cm_id *id), (id))
SV_STATUS(HIDDEN, join_multicast, (struct rdma_cm_id *id, struct sockaddr *addr, bool send_only, void *context), (id, addr, send_only, context))
SV_STATUS(PUBLIC, rdma_leave_multicast, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr))

/* rsockets. Where a socket that blocks should wait, these give SV_MUST_WAIT. */
SV_ENTRY(rsocket_open, (int domain, bool nonblocking, int *fd))
SV_ENTRY(rsocket_close, (int fd))
SV_STATUS(PUBLIC, rbind, (int fd, struct sockaddr *addr, socklen_t length), (fd, addr, length))
SV_STATUS(PUBLIC, rlisten, (int fd, int backlog), (fd, backlog))
SV_ENTRY(rsocket_accept, (int fd, int *accepted))
SV_ENTRY(rsocket_connect, (int fd, struct sockaddr *addr))
SV_ENTRY(rsocket_shutdown, (int fd, int how, short *drained))
SV_ENTRY(rsocket_transfer, (int fd, int direction, void *data, size_t length, int flags, uint64_t offset, size_t *done))
SV_ENTRY(rsocket_map, (int fd, void *data, size_t length, uint64_t offset))
SV_STATUS(PUBLIC, riounmap, (int fd, void *data, size_t length), (fd, data, length))
SV_STATUS(PUBLIC, rgetsockname, (int fd, struct sockaddr *addr, socklen_t *length), (fd, addr, length))
SV_STATUS(PUBLIC, rgetpeername, (int fd, struct sockaddr *addr, socklen_t *length), (fd, addr, length))
SV_STATUS(PUBLIC, rsetsockopt, (int fd, int level, int name, void *value, socklen_t length), (fd, level, name, value, length))
SV_STATUS(PUBLIC, rgetsockopt, (int fd, int level, int name, void *value, socklen_t *length), (fd, level, name, value, length))
SV_ENTRY(rsocket_flags, (int fd, bool set, int *flags))
SV_ENTRY(rsocket_poll, (struct pollfd *fds, struct pollfd *others, size_t count, int *watch))
SV_ENTRY(rsocket_unwatch, (int watch))

/* mlx5dv */
SV_ENTRY(mlx5_check_open, (struct ibv_context *context, struct mlx5dv_context_attr *attr))
SV_ERRNO(PUBLIC, mlx5dv_query_device, (struct ibv_context *context, struct mlx5dv_context *attr), (context, attr))
SV_ENTRY(mlx5_plan_qp, (struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct mlx5dv_qp_init_attr *direct, struct ibv_qp_init_attr_ex *plain))
SV_ENTRY(mlx5_extend_qp, (struct ibv_qp *qp, struct mlx5dv_qp_init_attr *direct))
SV_ENTRY(mlx5_cancel_posted, (struct sv_qp *qp, uint64_t wr_id, int *count))
SV_ENTRY(mlx5_create_mkey, (struct mlx5dv_mkey **result, struct mlx5dv_mkey_init_attr *attr))
SV_ERRNO(PUBLIC, mlx5dv_destroy_mkey, (struct mlx5dv_mkey *key), (key))
SV_ERRNO(PUBLIC, _mlx5dv_mkey_check, (struct mlx5dv_mkey *key, struct mlx5dv_mkey_err *error, size_t size), (key, error, size))
SV_ENTRY(mlx5_begin_configuration, (struct sv_qp *qp, struct mlx5dv_mkey *key, uint8_t setters, struct mlx5dv_mkey_conf_attr *attr))
SV_ENTRY(mlx5_set_access, (struct sv_qp *qp, uint32_t access))
SV_ENTRY(mlx5_set_list, (struct sv_qp *qp, uint16_t count, struct ibv_sge *list))
SV_ENTRY(mlx5_set_interleaved, (struct sv_qp *qp, uint32_t rounds, uint16_t count, struct mlx5dv_mr_interleaved *list))
SV_ENTRY(mlx5_set_signature, (struct sv_qp *qp, struct mlx5dv_sig_block_attr *attr))

/* softverbs.h */
SV_POINTER(PUBLIC, struct softverbs_key, softverbs_alloc_key, (struct ibv_pd *pd, struct softverbs_key_attr *attr), (pd, attr))
SV_ERRNO(PUBLIC, softverbs_free_key, (struct softverbs_key *key), (key))
SV_ERRNO(PUBLIC, softverbs_map_key, (struct softverbs_key *key, uint64_t iova, struct iovec *data, size_t count), (key, iova, data, count))
SV_ERRNO(PUBLIC, softverbs_map_signature, (struct softverbs_key *key, uint64_t iova, struct softverbs_signature *signature, struct iovec *data, size_t count, struct iovec *tags, size_t tag_count), (key, iova, signature, data, count, tags, tag_count))
SV_ERRNO(PUBLIC, softverbs_post_register, (struct ibv_qp *qp, struct softverbs_register_wr *wr), (qp, wr))
SV_ERRNO(PUBLIC, softverbs_query_ordering, (struct softverbs_key *key, uint32_t *ordering), (key, ordering))
SV_ERRNO(PUBLIC, softverbs_check_signature, (struct softverbs_key *key, struct softverbs_signature_error *error), (key, error))
SV_ERRNO(PUBLIC, softverbs_query_nvmf_caps, (struct ibv_context *context, struct softverbs_nvmf_caps *caps), (context, caps))
SV_POINTER(PUBLIC, struct ibv_srq, softverbs_create_nvmf_srq, (struct ibv_pd *pd, struct ibv_srq_init_attr *init, struct softverbs_nvmf_attr *attr), (pd, init, attr))
SV_POINTER(PUBLIC, struct softverbs_nvme_ctrl, softverbs_srq_create_nvme_ctrl, (struct ibv_srq *srq, struct softverbs_nvme_ctrl_attr *attr), (srq, attr))
SV_ERRNO(PUBLIC, softverbs_srq_remove_nvme_ctrl, (struct ibv_srq *srq, struct softverbs_nvme_ctrl *ctrl), (srq, ctrl))
SV_ERRNO(PUBLIC, softverbs_map_nvmf_nsid, (struct softverbs_nvme_ctrl *ctrl, uint32_t front, uint32_t back, uint32_t block_size), (ctrl, front, back, block_size))
SV_ERRNO(PUBLIC, softverbs_unmap_nvmf_nsid, (struct softverbs_nvme_ctrl *ctrl, uint32_t front), (ctrl, front))
SV_ERRNO(PUBLIC, softverbs_qp_set_nvmf, (struct ibv_qp *qp, uint16_t queue_id, uint32_t entries), (qp, queue_id, entries))
SV_ERRNO(PUBLIC, softverbs_query_nvmf_head, (struct ibv_qp *qp, uint16_t *head), (qp, head))
SV_POINTER(PUBLIC, struct softverbs_nvme_drive, softverbs_open_nvme_drive, (struct ibv_pd *pd, struct softverbs_nvme_drive_attr *attr, struct softverbs_nvme_ctrl_attr *queues), (pd, attr, queues))
SV_ERRNO(PUBLIC, softverbs_set_nvme_drive_state, (struct softverbs_nvme_drive *drive, uint32_t state), (drive, state))
SV_ERRNO(PUBLIC, softverbs_close_nvme_drive, (struct softverbs_nvme_drive *drive), (drive))

#undef SV_ERRNO
#undef SV_STATUS
#undef SV_POINTER
