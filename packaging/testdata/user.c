/* A user's program, which needs both softverbs.h and the library behind it. */
#include <infiniband/verbs.h>

#include <gnu/libc-version.h>
#include <softverbs.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct softverbs_nvmf_caps caps = {0};

	if (!context || softverbs_query_nvmf_caps(context, &caps)) {
		perror("softverbs");
		return 1;
	}
	printf("a device opens on glibc %s\n", gnu_get_libc_version());
	ibv_close_device(context);
	ibv_free_device_list(devices);
	return 0;
}
