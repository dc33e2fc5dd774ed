/* Calls for what softverbs doesn't have. None reads its arguments, so none declares them. */
#include "library.h"

#include "unsupported.h"

/* Sharing objects between processes */
NO_OBJECT(ibv_import_device) NO_OBJECT(ibv_import_pd) NO_OBJECT(ibv_import_mr) NO_OBJECT(ibv_import_dm)
NO_ERRNO(ibv_unimport_pd) NO_ERRNO(ibv_unimport_mr) NO_ERRNO(ibv_unimport_dm)

/* dma-buf and DMA handles */
NO_OBJECT(ibv_reg_dmabuf_mr) NO_STATUS(ibv_dm_export_dmabuf_fd)
NO_OBJECT(ibv_alloc_dmah) NO_ERRNO(ibv_dealloc_dmah)

/* Completion counters */
NO_ERRNO(_ibv_query_comp_cntr_caps) NO_OBJECT(ibv_create_comp_cntr) NO_ERRNO(ibv_destroy_comp_cntr)
NO_ERRNO(ibv_set_comp_cntr) NO_ERRNO(ibv_set_err_comp_cntr) NO_ERRNO(ibv_inc_comp_cntr) NO_ERRNO(ibv_inc_err_comp_cntr)
NO_ERRNO(ibv_read_comp_cntr) NO_ERRNO(ibv_read_err_comp_cntr) NO_ERRNO(ibv_qp_attach_comp_cntr)

/* Enhanced connection establishment */
NO_ERRNO(ibv_query_ece) NO_ERRNO(ibv_set_ece) NO_STATUS(rdma_set_local_ece) NO_STATUS(rdma_get_remote_ece)

/* The kernel's IP stack finds link-layer addresses. */
NO_ERRNO(ibv_resolve_eth_l2_from_gid)

/* epoll over rsockets */
NO_STATUS(repoll_create) NO_STATUS(repoll_ctl) NO_STATUS(repoll_wait)
