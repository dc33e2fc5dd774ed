/*
 * An echo server on epoll that forks snapshot children under load, as databases do. After its first
 * use of verbs it installs a SIGSEGV handler, and takes SIGTERM and SIGCHLD by signalfd. With an
 * argument it is the client.
 */
#include "loopback.h"

#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum { MESSAGES = 3000, SNAPSHOT_EVERY = 500 };

static struct ibv_qp_init_attr sizes = {.cap = {4, 4, 1, 1, 16}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
static uint64_t value;
static sigjmp_buf recovery;

static void recover(int signal) { siglongjmp(recovery, 1); }

static struct rdma_cm_id *endpoint(int flags)
{
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	CHECK(!rdma_getaddrinfo("127.0.0.1", "7205", &(struct rdma_addrinfo){.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, &info));
	CHECK(!rdma_create_ep(&id, info, NULL, &sizes));
	rdma_freeaddrinfo(info);
	return id;
}

static void echo(struct rdma_cm_id *id, struct ibv_mr *mr, uint64_t sent)
{
	struct ibv_wc wc;

	CHECK(!rdma_post_recv(id, NULL, &value, sizeof value, mr) && !rdma_post_send(id, NULL, &sent, sizeof sent, NULL, IBV_SEND_INLINE));
	CHECK(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
}

static int client(void)
{
	struct rdma_cm_id *id = endpoint(0);
	struct ibv_mr *mr = rdma_reg_msgs(id, &value, sizeof value);
	struct ibv_wc wc;

	CHECK(!rdma_connect(id, NULL));
	for (uint64_t i = 1; i <= MESSAGES; i++) {
		echo(id, mr, i);
		CHECK(rdma_get_recv_comp(id, &wc) == 1 && !wc.status && value == ~i);
	}
	return 0;
}

/* The engine's fault is an error completion, and the program's own goes to its handler. */
static void check_faults(struct ibv_context *context)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_qp *qp = loopback(context);
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, page, 4096, ALL_ACCESS);

	CHECK(mr && signal(SIGSEGV, recover) != SIG_ERR && !mprotect(page, 4096, PROT_NONE));
	if (sigsetjmp(recovery, 1))
		errx(1, "the engine's fault reached the program");
	CHECK(write_status(qp, (struct ibv_sge){(uintptr_t)page, 8, mr->lkey}, page + 8, mr->rkey) == IBV_WC_LOC_PROT_ERR);
	if (!sigsetjmp(recovery, 1))
		errx(1, "read %d from a protected page", *(volatile char *)page);
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return client();
	struct rdma_cm_id *listener = endpoint(RAI_PASSIVE), *id;
	CHECK(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id));
	check_faults(id->verbs);
	sigset_t taken;
	sigemptyset(&taken);
	sigaddset(&taken, SIGTERM);
	sigaddset(&taken, SIGCHLD);
	sigprocmask(SIG_BLOCK, &taken, NULL);
	int signals = signalfd(-1, &taken, SFD_NONBLOCK), completions = id->recv_cq_channel->fd, poller = epoll_create1(0), snapshots = 0, status;
	CHECK(!fcntl(completions, F_SETFL, O_NONBLOCK));
	CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, signals, &(struct epoll_event){EPOLLIN}));
	CHECK(!epoll_ctl(poller, EPOLL_CTL_ADD, completions, &(struct epoll_event){EPOLLIN | EPOLLET}));
	struct ibv_mr *mr = rdma_reg_msgs(id, &value, sizeof value);
	CHECK(!rdma_post_recv(id, NULL, &value, sizeof value, mr) && !ibv_req_notify_cq(id->recv_cq, 0) && !rdma_accept(id, NULL));

	for (struct epoll_event event; epoll_wait(poller, &event, 1, -1) == 1;) {
		for (struct signalfd_siginfo info; read(signals, &info, sizeof info) > 0;) {
			if (info.ssi_signo == SIGTERM)
				return puts("terminated") < 0;
			for (; waitpid(-1, &status, WNOHANG) > 0; fflush(stdout)) {
				CHECK(status == 0);
				printf("snapshot %d saved\n", ++snapshots);
			}
		}
		struct ibv_cq *cq;
		for (void *context; !ibv_get_cq_event(id->recv_cq_channel, &cq, &context);)
			ibv_ack_cq_events(cq, 1);
		CHECK(errno == EAGAIN && !ibv_req_notify_cq(id->recv_cq, 0));
		for (struct ibv_wc wc; ibv_poll_cq(id->recv_cq, 1, &wc) == 1;) {
			uint64_t got = value;
			CHECK(!wc.status);
			if (got % SNAPSHOT_EVERY == 0 && !fork()) {
				check_write(id->verbs);
				_exit(value != got);
			}
			echo(id, mr, ~got);
		}
	}
	err(1, "epoll_wait");
}
