/* A signature key inserts tags, and another finds the block that was changed on the way. */
#include "loopback.h"

#include <softverbs.h>

static char data[1024], wire[1040], stripped[1024];

static struct softverbs_key *tagging(struct ibv_qp *qp, void *memory)
{
	struct softverbs_key *key = softverbs_alloc_key(qp->pd, &(struct softverbs_key_attr){2, .flags = SOFTVERBS_KEY_SIGNATURE});
	struct softverbs_signature signature = {512, SOFTVERBS_FIELD_ALL, .wire = &(struct softverbs_protection){1, .ref_tag = 7}};

	CHECK(key && !softverbs_map_signature(key, 0, &signature, &(struct iovec){memory, 1024}, 1, NULL, 0) && key->length == sizeof wire);
	CHECK(!softverbs_post_register(qp, &(struct softverbs_register_wr){.key = key, .access = ALL_ACCESS}) && !next_status(qp));
	return key;
}

int main(void)
{
	struct ibv_qp *qp = loopback(open_first());
	struct ibv_mr *mr = ibv_reg_mr(qp->pd, wire, sizeof wire, ALL_ACCESS);
	struct softverbs_key *from = tagging(qp, memset(data, 'd', sizeof data)), *to = tagging(qp, stripped);
	struct softverbs_signature_error bad;

	CHECK(!write_status(qp, (struct ibv_sge){0, sizeof wire, from->key}, wire, mr->rkey) && wire[519] == 7 && wire[1039] == 8);
	wire[600] ^= 1;
	CHECK(!write_status(qp, (struct ibv_sge){(uintptr_t)wire, sizeof wire, mr->lkey}, NULL, to->key) && !memcmp(data, stripped, 512));
	CHECK(!softverbs_check_signature(to, &bad) && bad.field == SOFTVERBS_FIELD_GUARD && bad.block == 1);
	CHECK(!softverbs_free_key(to) && ibv_dealloc_pd(qp->pd) == EBUSY);
}
