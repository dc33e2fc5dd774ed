/*
 * A file of cases includes this first, and defines each with CASE(name) { ... }. The program runs
 * the case that its first argument names, and exits 0 if the case returns.
 */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

__attribute__((noreturn)) static inline void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: %s is false (errno: %m)\n", file, line, condition);
	_exit(1);
}

/* Ends a case that this machine can't run. */
__attribute__((noreturn)) static inline void skip(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	_exit(77);
}

static struct test_case {
	const char *name;
	void (*run)(void);
	struct test_case *next;
} *all_cases;

/* What follows the case's name on the command line, or "". */
static const char *argument;

#define CASE(name) \
	static void case_##name(void); \
	__attribute__((constructor)) static void add_##name(void) \
	{ \
		static struct test_case entry = {#name, case_##name}; \
		entry.next = all_cases; \
		all_cases = &entry; \
	} \
	static void case_##name(void)

static inline double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Waits for a child, and returns its status as a shell gives it. */
static inline int status_of(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child);
	return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static inline char *map_pages(size_t count)
{
	char *memory = mmap(NULL, count * getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

int main(int count, char **arguments)
{
	argument = count > 2 ? arguments[2] : "";
	for (struct test_case *c = all_cases; c && count > 1; c = c->next) {
		if (!strcmp(c->name, arguments[1])) {
			c->run();
			return 0;
		}
	}
	fprintf(stderr, "there is no such case\n");
	return 2;
}
