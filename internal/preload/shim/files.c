/* Programs look for the device in /sys and /dev too. Those paths lead to a tree that the engine writes. */
#include "library.h"

#include <fcntl.h>
#include <limits.h>

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return !strncmp(path, directory, length) && (path[length] == '/' || !path[length]);
}

static bool is_ours(const char *path)
{
	__asm__("" : "+r"(path)); /* the C library's headers promise that it isn't null, but programs don't */
	return path && path[0] == '/' && !sv_thread.inside &&
	       (is_under(path, "/sys/class/infiniband") || is_under(path, "/sys/class/infiniband_verbs") || is_under(path, "/dev/infiniband"));
}

static const char *redirect(const char *path, char moved[PATH_MAX])
{
	if (!sv_is_own_process() || SV_CALL(present_files, moved, PATH_MAX) || strlen(moved) + strlen(path) >= PATH_MAX)
		return path;
	return strcat(moved, path);
}

#define REDIRECT(path) (is_ours(path) ? redirect(path, __builtin_alloca(PATH_MAX)) : path)

/* The assembler name keeps these clear of the headers' own declarations. */
#define WRAP(type, name, parameters, arguments) \
	PUBLIC type wrap_##name parameters __asm__(#name); \
	type wrap_##name parameters \
	{ \
		path = REDIRECT(path); \
		return NEXT(wrap_##name, #name) arguments; \
	}
#define WRAP_BOTH(type, name, parameters, arguments) WRAP(type, name, parameters, arguments) WRAP(type, name##64, parameters, arguments)

/* On amd64 and arm64 Linux, a variadic mode arrives where a fixed one would. */
WRAP_BOTH(int, open, (const char *path, int flags, mode_t mode), (path, flags, mode))
WRAP_BOTH(int, openat, (int at, const char *path, int flags, mode_t mode), (at, path, flags, mode))
WRAP_BOTH(void *, fopen, (const char *path, const char *mode), (path, mode))
WRAP_BOTH(int, stat, (const char *path, void *status), (path, status))
WRAP_BOTH(int, lstat, (const char *path, void *status), (path, status))
WRAP_BOTH(int, fstatat, (int at, const char *path, void *status, int flags), (at, path, status, flags))
WRAP_BOTH(int, __xstat, (int version, const char *path, void *status), (version, path, status))
WRAP_BOTH(int, __lxstat, (int version, const char *path, void *status), (version, path, status))
WRAP_BOTH(int, scandir, (const char *path, void *list, void *filter, void *order), (path, list, filter, order))
WRAP(int, __open_2, (const char *path, int flags), (path, flags))
WRAP(int, __open64_2, (const char *path, int flags), (path, flags))
WRAP(int, statx, (int at, const char *path, int flags, unsigned mask, void *status), (at, path, flags, mask, status))
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
WRAP(void *, opendir, (const char *path), (path))
WRAP(char *, realpath, (const char *path, char *resolved), (path, resolved))
WRAP(char *, __realpath_chk, (const char *path, char *resolved, size_t size), (path, resolved, size))
WRAP(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size))
WRAP(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size))

PUBLIC const char *ibv_get_sysfs_path(void) { return "/sys"; }

PUBLIC int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size)
{
	char path[PATH_MAX];

	snprintf(path, sizeof path, "%s/%s", directory, file);
	int fd = wrap_open(path, O_RDONLY | O_CLOEXEC, 0);
	if (fd < 0)
		return -1;
	ssize_t length = read(fd, text, size);
	close(fd);
	if (length > 0 && text[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return -1;
	text[length] = 0;
	return length;
}
