/* The ways in which a process, or its image, ends. The engine may owe its peers ACKs and disconnects. */
#include "library.h"

#include <alloca.h>
#include <stdarg.h>

static bool ending;

bool sv_is_ending(void) { return __atomic_load_n(&ending, __ATOMIC_RELAXED); }

__attribute__((destructor)) static void finish(void)
{
	if (!sv_is_running())
		return;
	__atomic_store_n(&ending, true, __ATOMIC_RELAXED);
	SV_CALL(finish);
	if (sv_tools & SV_CHECKER)
		SV_CALL(finish_check);
	sv_threads_exiting();
}

/* Handlers run in reverse order, so the program's come before this one. */
__attribute__((constructor)) static void finish_at_quick_exit(void) { at_quick_exit(finish); }

PUBLIC void _exit(int status)
{
	finish();
	sv_valgrind_park_threads();
	NEXT(_exit, "_exit")(status);
	__builtin_unreachable();
}

PUBLIC void _Exit(int status) { _exit(status); }

/* An exec may fail, so the connections stay. After one that succeeds, the reaper ends them. */
static void flush_acks(void)
{
	if (sv_is_running())
		SV_CALL(flush_acks);
}

#define EXEC(name, parameters, arguments) \
	PUBLIC int name parameters \
	{ \
		flush_acks(); \
		return NEXT(name, #name) arguments; \
	}

EXEC(execve, (const char *path, char *const list[], char *const environment[]), (path, list, environment))
EXEC(execvpe, (const char *file, char *const list[], char *const environment[]), (file, list, environment))
EXEC(fexecve, (int fd, char *const list[], char *const environment[]), (fd, list, environment))
EXEC(execveat, (int at, const char *path, char *const list[], char *const environment[], int flags), (at, path, list, environment, flags))
EXEC(execv, (const char *path, char *const list[]), (path, list))
EXEC(execvp, (const char *file, char *const list[]), (file, list))

/* Runs an exec whose arguments were listed one by one, up to a null pointer that the environment may follow. */
static int exec_listed(__typeof__(execve) exec, const char *path, const char *first, va_list rest, bool has_environment)
{
	size_t count = 0;
	va_list counted;

	va_copy(counted, rest);
	for (const char *argument = first; argument; argument = va_arg(counted, const char *))
		count++;
	va_end(counted);

	char **list = alloca((count + 1) * sizeof *list);
	list[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		list[i] = va_arg(rest, char *);
	return exec(path, list, has_environment ? va_arg(rest, char **) : environ);
}

#define EXEC_LISTED(name, exec, has_environment) \
	PUBLIC int name(const char *path, const char *first, ...) \
	{ \
		va_list rest; \
		va_start(rest, first); \
		int result = exec_listed(exec, path, first, rest, has_environment); \
		va_end(rest); \
		return result; \
	}

EXEC_LISTED(execl, execve, false)
EXEC_LISTED(execle, execve, true)
EXEC_LISTED(execlp, execvpe, false)
