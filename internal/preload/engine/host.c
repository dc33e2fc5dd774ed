//go:build cgo

/* The linker's --wrap sends the Go runtime's calls of the C library here, and they go on to the shim. */
#include "host.h"

const struct sv_host *sv_host;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_key_create(pthread_key_t *, void (*)(void *));
int __real_sigaction(int, const struct sigaction *, struct sigaction *);
void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__real_malloc(size_t);
void __real_free(void *);
void __real_x_cgo_getstackbound(uintptr_t[2]);

#pragma GCC visibility push(hidden)

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *argument)
{
	return (sv_host ? sv_host->create_thread : __real_pthread_create)(thread, attr, run, argument);
}

int __wrap_pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
{
	return (sv_host ? sv_host->create_key : __real_pthread_key_create)(key, destructor);
}

int __wrap_sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	return (sv_host ? sv_host->set_action : __real_sigaction)(signal, action, old);
}

void *__wrap_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	return (sv_host ? sv_host->map : __real_mmap)(address, length, protection, flags, fd, offset);
}

void *__wrap_malloc(size_t size) { return (sv_host ? sv_host->allocate : __real_malloc)(size); }
void __wrap_free(void *memory) { (sv_host ? sv_host->release : __real_free)(memory); }

/*
 * Go asks for the thread's stack at each call that comes from another one, such as a coroutine's.
 * On the main thread the C library finds the answer by reading /proc/self/maps.
 */
void __wrap_x_cgo_getstackbound(uintptr_t bounds[2])
{
	static __thread uintptr_t known[2];

	if (!known[1])
		__real_x_cgo_getstackbound(known);
	bounds[0] = known[0];
	bounds[1] = known[1];
}

#pragma GCC visibility pop

int sv_host_adopt_descriptor(int fd) { return sv_host->adopt_descriptor(fd); }
void sv_host_disown_descriptor(int fd) { sv_host->disown_descriptor(fd); }
void sv_host_borrow_numbers(void) { sv_host->borrow_numbers(); }
void sv_host_return_numbers(void) { sv_host->return_numbers(); }

void sv_host_keep(void *memory)
{
	if (sv_host)
		sv_host->keep(memory);
}

void sv_host_cover(uintptr_t start, uintptr_t end, bool covered)
{
	if (sv_host)
		sv_host->cover(start, end, covered);
}

const struct sv_stack *sv_host_stack(void) { return sv_host->stack(); }
bool sv_host_can_poison(void) { return sv_host->can_poison(); }
bool sv_host_poison(uintptr_t start, size_t length, bool poisoned) { return sv_host->poison((void *)start, length, poisoned); }
