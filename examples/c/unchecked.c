/*
 * A program with a planted mistake: it checks every call but one, which never fails on a quiet machine.
 *
 *   cc -g -o unchecked unchecked.c -libverbs
 *   softverbs check --sweep -- ./unchecked
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>

static char request[4096], reply[4096];

static void *must(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

int main(void)
{
	struct ibv_device **devices = must(ibv_get_device_list(NULL), "ibv_get_device_list");
	struct ibv_context *context = must(ibv_open_device(must(devices[0], "no device")), "ibv_open_device");
	struct ibv_pd *pd = must(ibv_alloc_pd(context), "ibv_alloc_pd");
	struct ibv_cq *cq = must(ibv_create_cq(context, 16, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_mr *request_mr = must(ibv_reg_mr(pd, request, sizeof request, 0), "ibv_reg_mr");
	/* The mistake. On a card this fails once the user's locked memory runs out. */
	struct ibv_mr *reply_mr = ibv_reg_mr(pd, reply, sizeof reply, IBV_ACCESS_LOCAL_WRITE);

	printf("the keys are %#x and %#x\n", request_mr->lkey, reply_mr->lkey);

	ibv_dereg_mr(reply_mr);
	ibv_dereg_mr(request_mr);
	ibv_destroy_cq(cq);
	ibv_dealloc_pd(pd);
	ibv_close_device(context);
	ibv_free_device_list(devices);
	return 0;
}
