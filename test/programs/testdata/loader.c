/* Reaches both libraries by dlopen and dlvsym, and links neither. */
static void *verbs;
#define V(name) ((__typeof__(name) *)dlvsym(verbs, #name, "IBVERBS_1.1"))
#define _GNU_SOURCE
#include <dlfcn.h>

#include "loopback.h"

#include <rdma/rdma_cma.h>

int main(void)
{
	void *cm = dlopen("librdmacm.so.1", RTLD_NOW);

	CHECK(cm && (verbs = dlopen("libibverbs.so.1", RTLD_NOW)));
	check_write(open_first());
	__typeof__(rdma_get_devices) *get_devices = dlvsym(cm, "rdma_get_devices", "RDMACM_1.0");
	CHECK(get_devices && get_devices == dlsym(cm, "rdma_get_devices"));
	check_write(get_devices(NULL)[0]);
	CHECK(!dlclose(cm) && !dlclose(verbs));
}
