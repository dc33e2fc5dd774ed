/*
 * Programs look for the devices in /sys and /dev too. Those paths lead into a tree that the engine
 * writes, and a path that comes back from the tree loses the tree's own prefix.
 */
#include "library.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>

/* Package sysfs names a tree's root so, with this many digits after it. */
static const char root_name[] = "/softverbs-root-";
enum { ROOT_DIGITS = 16 };

/* Where the working directory is, which spares most relative paths a system call. Accessed atomically. */
static enum { PLACE_UNKNOWN, PLACE_IN_SYS, PLACE_ELSEWHERE } working_place;
/* Set once a path has been redirected, after which a descriptor may be one of the tree's. Accessed atomically. */
static bool tree_used;

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return !strncmp(path, directory, length) && (path[length] == '/' || !path[length]);
}

static bool is_ours(const char *path)
{
	static const char *const directories[] = {
		"/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/devices/virtual/infiniband",
		"/sys/devices/virtual/infiniband_verbs", "/dev/infiniband",
	};

	for (size_t i = 0; i < COUNT(directories); i++)
		if (is_under(path, directories[i]))
			return true;
	return false;
}

/* Turns a path in a tree into the one that it stands for, in place. */
static char *strip_root(char *path)
{
	char *root = path ? strstr(path, root_name) : NULL;

	if (!root)
		return path;
	char *digits = root + strlen(root_name);
	if (strspn(digits, "0123456789abcdef") == ROOT_DIGITS && digits[ROOT_DIGITS] == '/')
		memmove(path, digits + ROOT_DIGITS, strlen(digits + ROOT_DIGITS) + 1);
	return path;
}

/* Says cheaply whether a path needs a closer look. */
static bool may_be_ours(int at, const char *path)
{
	__asm__("" : "+r"(path)); /* the C library's headers promise that it isn't null, but programs don't */
	if (!path || !path[0] || sv_thread.inside)
		return false;
	if (path[0] == '/')
		return is_ours(path);
	if (at == AT_FDCWD)
		return __atomic_load_n(&working_place, __ATOMIC_RELAXED) != PLACE_ELSEWHERE;
	/* A program that walks the tree finds all but the counters as they were when it began. */
	return __atomic_load_n(&tree_used, __ATOMIC_RELAXED) && strstr(path, "counters");
}

/* Finds the directory that a relative path starts from, if that is in /sys. */
static bool find_start(int at, char start[PATH_MAX])
{
	char link[32];
	long length;

	if (at == AT_FDCWD) {
		length = sv_next_syscall(SYS_getcwd, start, PATH_MAX - 1);
	} else {
		snprintf(link, sizeof link, "/proc/self/fd/%d", at);
		length = sv_next_syscall(SYS_readlinkat, AT_FDCWD, link, start, PATH_MAX - 1);
	}
	start[length < 0 ? 0 : length] = 0;
	bool in_sys = is_under(strip_root(start), "/sys");
	if (at == AT_FDCWD)
		__atomic_store_n(&working_place, in_sys ? PLACE_IN_SYS : PLACE_ELSEWHERE, __ATOMIC_RELAXED);
	return in_sys;
}

static bool make_absolute(int at, const char *path, char absolute[PATH_MAX])
{
	absolute[0] = 0;
	if (path[0] != '/' && !find_start(at, absolute))
		return false;
	size_t used = strlen(absolute);
	return (size_t)snprintf(absolute + used, PATH_MAX - used, "%s%s", used ? "/" : "", path) < PATH_MAX - used;
}

/* A relative path that climbs is left to the kernel, which knows where the links lead. */
static bool is_redirected(int at, const char *path, char absolute[PATH_MAX])
{
	return sv_is_own_process() && (path[0] == '/' || !strstr(path, "..")) && make_absolute(at, path, absolute) && is_ours(absolute);
}

static const char *redirect(int at, const char *path, char moved[PATH_MAX])
{
	char root[256];
	int saved = errno;

	if (is_redirected(at, path, moved)) {
		sv_list_devices();
		if (!SV_CALL(present_files, root, sizeof root, strstr(moved, "counters")) && strlen(root) + strlen(moved) < PATH_MAX) {
			memmove(moved + strlen(root), moved, strlen(moved) + 1);
			path = memcpy(moved, root, strlen(root));
			__atomic_store_n(&tree_used, true, __ATOMIC_RELAXED);
		}
	}
	errno = saved;
	return path;
}

#define REDIRECT(at, path) (may_be_ours(at, path) ? redirect(at, path, __builtin_alloca(PATH_MAX)) : path)

/* The assembler name keeps these clear of the headers' own declarations. The result passes through finish. */
#define WRAP_FROM(at, finish, type, name, parameters, arguments) \
	PUBLIC type wrap_##name parameters __asm__(#name); \
	type wrap_##name parameters \
	{ \
		path = REDIRECT(at, path); \
		return finish(NEXT(wrap_##name, #name) arguments); \
	}
#define WRAP(...) WRAP_FROM(AT_FDCWD, , __VA_ARGS__)
#define WRAP_AT(...) WRAP_FROM(at, , __VA_ARGS__)
#define WRAP_BOTH(type, name, ...) WRAP(type, name, __VA_ARGS__) WRAP(type, name##64, __VA_ARGS__)
#define WRAP_AT_BOTH(type, name, ...) WRAP_AT(type, name, __VA_ARGS__) WRAP_AT(type, name##64, __VA_ARGS__)
/* These are for the calls that take a descriptor's number. */
#define WRAP_OPEN(at, type, name, ...) WRAP_FROM(at, SV_IN_TURN, type, name, __VA_ARGS__)
#define WRAP_OPEN_BOTH(at, type, name, ...) WRAP_OPEN(at, type, name, __VA_ARGS__) WRAP_OPEN(at, type, name##64, __VA_ARGS__)

/* On amd64 and arm64 Linux, a variadic mode arrives where a fixed one would. */
WRAP_OPEN_BOTH(AT_FDCWD, int, open, (const char *path, int flags, mode_t mode), (path, flags, mode))
WRAP_OPEN_BOTH(at, int, openat, (int at, const char *path, int flags, mode_t mode), (at, path, flags, mode))
WRAP_OPEN_BOTH(AT_FDCWD, void *, fopen, (const char *path, const char *mode), (path, mode))
WRAP_BOTH(int, stat, (const char *path, void *status), (path, status))
WRAP_BOTH(int, lstat, (const char *path, void *status), (path, status))
WRAP_AT_BOTH(int, fstatat, (int at, const char *path, void *status, int flags), (at, path, status, flags))
WRAP_BOTH(int, __xstat, (int version, const char *path, void *status), (version, path, status))
WRAP_BOTH(int, __lxstat, (int version, const char *path, void *status), (version, path, status))
WRAP_BOTH(int, scandir, (const char *path, void *list, void *filter, void *order), (path, list, filter, order))
WRAP_OPEN(AT_FDCWD, int, __open_2, (const char *path, int flags), (path, flags))
WRAP_OPEN(AT_FDCWD, int, __open64_2, (const char *path, int flags), (path, flags))
WRAP_AT(int, statx, (int at, const char *path, int flags, unsigned mask, void *status), (at, path, flags, mask, status))
WRAP(int, access, (const char *path, int mode), (path, mode))
WRAP_AT(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags))
WRAP(void *, opendir, (const char *path), (path))
WRAP(ssize_t, getxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size))
WRAP(ssize_t, lgetxattr, (const char *path, const char *name, void *value, size_t size), (path, name, value, size))
WRAP(ssize_t, listxattr, (const char *path, char *list, size_t size), (path, list, size))
WRAP(ssize_t, llistxattr, (const char *path, char *list, size_t size), (path, list, size))
WRAP(int, eaccess, (const char *path, int mode), (path, mode))
WRAP(int, euidaccess, (const char *path, int mode), (path, mode))
WRAP(ssize_t, readlink, (const char *path, char *target, size_t size), (path, target, size))
WRAP(ssize_t, __readlink_chk, (const char *path, char *target, size_t size, size_t room), (path, target, size, room))
WRAP_AT(ssize_t, readlinkat, (int at, const char *path, char *target, size_t size), (at, path, target, size))
WRAP_OPEN(at, int, __openat_2, (int at, const char *path, int flags), (at, path, flags))
WRAP_OPEN(at, int, __openat64_2, (int at, const char *path, int flags), (at, path, flags))
WRAP_AT_BOTH(int, __fxstatat, (int version, int at, const char *path, void *status, int flags), (version, at, path, status, flags))
WRAP_OPEN_BOTH(AT_FDCWD, void *, freopen, (const char *path, const char *mode, void *stream), (path, mode, stream))
WRAP_FROM(AT_FDCWD, strip_root, char *, realpath, (const char *path, char *resolved), (path, resolved))
WRAP_FROM(AT_FDCWD, strip_root, char *, __realpath_chk, (const char *path, char *resolved, size_t size), (path, resolved, size))
WRAP_FROM(AT_FDCWD, strip_root, char *, canonicalize_file_name, (const char *path), (path))

static int note_move(int result)
{
	__atomic_store_n(&working_place, PLACE_UNKNOWN, __ATOMIC_RELAXED);
	return result;
}

WRAP_FROM(AT_FDCWD, note_move, int, chdir, (const char *path), (path))
PUBLIC int fchdir(int fd) { return note_move(NEXT(fchdir, "fchdir")(fd)); }
PUBLIC char *getcwd(char *buffer, size_t size) { return strip_root(NEXT(getcwd, "getcwd")(buffer, size)); }

/* The C library's glob opens directories by calls of its own. On 64-bit Linux, glob64 is the same function. */
PUBLIC int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	const char *moved = pattern && pattern[0] == '/' ? REDIRECT(AT_FDCWD, pattern) : pattern;
	int result = NEXT(glob, "glob")(moved, flags, on_error, found);

	for (size_t i = 0; moved != pattern && !result && i < found->gl_pathc; i++)
		strip_root(found->gl_pathv[i + (flags & GLOB_DOOFFS ? found->gl_offs : 0)]);
	return result;
}

PUBLIC int glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob64_t *found)
{
	return glob(pattern, flags, on_error, (glob_t *)found);
}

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
