/*
 * A program that opens libibverbs, librdmacm or libmlx5 itself gets this library. The loader finds the
 * caller's search path from the return address, so other calls must be passed on as tail calls.
 */
#include "library.h"

#if __has_attribute(musttail)
#define TAIL_CALL __attribute__((musttail))
#else
#pragma GCC optimize("O2")
#define TAIL_CALL
#endif

static void *self;

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static bool is_replaced(const char *path)
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

	return starts_with(name, "libibverbs.so") || starts_with(name, "librdmacm.so") || starts_with(name, "libmlx5.so");
}

__attribute__((noinline)) static void *open_self(void)
{
	Dl_info info;

	return dladdr(open_self, &info) ? self = NEXT(dlopen, "dlopen")(info.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
}

PUBLIC void *dlopen(const char *path, int flags)
{
	if (path && is_replaced(path))
		return open_self();
	TAIL_CALL return NEXT(dlopen, "dlopen")(path, flags);
}

static bool is_replaced_version(const char *version) { return starts_with(version, "IBVERBS_") || starts_with(version, "RDMACM_") || starts_with(version, "MLX5_"); }

/* Our symbols have no versions, and stand for every one. */
PUBLIC void *dlvsym(void *restrict handle, const char *restrict name, const char *restrict version)
{
	if (is_replaced_version(version) && (self || open_self()) && (handle == self || dlsym(self, name)))
		return dlsym(self, name);
	TAIL_CALL return NEXT(dlvsym, "dlvsym")(handle, name, version);
}
