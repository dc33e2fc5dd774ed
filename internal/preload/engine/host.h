/* What the shim does for the engine's Go runtime, in place of the C library. */
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct sv_stack;

struct sv_host {
	int (*create_thread)(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *argument);
	int (*create_key)(pthread_key_t *key, void (*destructor)(void *));
	int (*set_action)(int signal, const struct sigaction *action, struct sigaction *old);
	void *(*map)(void *address, size_t length, int protection, int flags, int fd, off_t offset);
	void *(*allocate)(size_t size);
	void (*release)(void *memory);
	int (*adopt_descriptor)(int fd);
	void (*disown_descriptor)(int fd);
	void (*borrow_numbers)(void);
	void (*return_numbers)(void);
	/* Tells a leak checker that the engine keeps this memory, in a heap that the checker can't see. */
	void (*keep)(void *memory);
	/* Says that a key has started or stopped covering some memory. */
	void (*cover)(uintptr_t start, uintptr_t end, bool covered);
	/* Returns the program's stack at this thread's call into the engine, or null. */
	const struct sv_stack *(*stack)(void);
	bool (*can_poison)(void);
	/* Has AddressSanitizer report the program's accesses to memory, or stop. Returns false if it did nothing. */
	bool (*poison)(const void *memory, size_t length, bool poisoned);
};

/* The shim sets this before it starts the runtime. In the engine's own Go tests it is null. */
extern const struct sv_host *sv_host;

int sv_host_adopt_descriptor(int fd);
void sv_host_disown_descriptor(int fd);
void sv_host_borrow_numbers(void);
void sv_host_return_numbers(void);
void sv_host_keep(void *memory);
void sv_host_cover(uintptr_t start, uintptr_t end, bool covered);
const struct sv_stack *sv_host_stack(void);
bool sv_host_can_poison(void);
bool sv_host_poison(uintptr_t start, size_t length, bool poisoned);

/* A loaded file. Its path is empty for the program itself, and null if there is none at the address. */
struct sv_module {
	const char *path;
	uintptr_t base;
};

struct sv_module sv_find_module(uintptr_t address);
