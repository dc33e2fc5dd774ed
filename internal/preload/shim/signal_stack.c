/*
 * Signal stacks. A goroutine's stack has no room for a signal's frame, so each thread that calls the
 * engine has an alternate stack, and the kernel delivers every signal there. For a handler that
 * didn't ask for that, the frame then moves to where the kernel would have built it.
 */
#include "library.h"

#include <sys/mman.h>
#include <ucontext.h>

/* Handlers with SA_ONSTACK run here too, if the program has given the thread no such stack. */
enum { STACK_SIZE = 1 << 20 };

static __thread void *our_stack __attribute__((tls_model("initial-exec")));
static pthread_key_t stack_key;

static int kernel_stack(const stack_t *stack, stack_t *old) { return NEXT(sigaltstack, "sigaltstack")(stack, old); }

static void free_stack(void *stack)
{
	stack_t current;

	if (!kernel_stack(NULL, &current) && current.ss_sp == stack)
		kernel_stack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	sv_next_munmap(stack, STACK_SIZE);
	our_stack = NULL;
	sv_thread.generation = 0; /* a later destructor may use verbs */
}

static void make_stack_key(void) { pthread_key_create(&stack_key, free_stack); }

int sv_signal_stack_give(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	stack_t current;

	if (kernel_stack(NULL, &current) || !(current.ss_flags & SS_DISABLE))
		return 0;
	if (!our_stack) {
		void *memory = sv_runtime_map(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
		if (memory == MAP_FAILED)
			return sv_reserve_check() ?: ENOMEM;
		pthread_once(&once, make_stack_key);
		pthread_setspecific(stack_key, memory);
		our_stack = memory;
	}
	kernel_stack(&(stack_t){.ss_sp = our_stack, .ss_size = STACK_SIZE}, NULL);
	return 0;
}

/* The program doesn't see our stack, and its thread gets ours back at its next call after it disables its own. */
PUBLIC int sigaltstack(const stack_t *restrict stack, stack_t *restrict old)
{
	if (kernel_stack(stack, old))
		return -1;
	if (old && our_stack && old->ss_sp == our_stack)
		*old = (stack_t){.ss_flags = SS_DISABLE};
	if (stack && stack->ss_flags & SS_DISABLE)
		sv_thread.generation = 0;
	return 0;
}

#if defined(__x86_64__)

/* Code may keep data this far below its stack pointer. */
enum { RED_ZONE = 128 };

static char *interrupted_stack_pointer(const ucontext_t *context) { return (char *)context->uc_mcontext.gregs[REG_RSP]; }

/* The frame starts with the address that the handler returns to, and the context follows. */
static char *frame_start(const struct sv_delivery *delivery) { return (char *)delivery->context - sizeof(void *); }
static char *stack_pointer_of_caller(const struct sv_delivery *delivery) { return (char *)delivery->context; }

static void relocate(ucontext_t *context, ptrdiff_t distance)
{
	if (context->uc_mcontext.fpregs)
		context->uc_mcontext.fpregs = (void *)((char *)context->uc_mcontext.fpregs + distance);
}

static void jump(char *frame, struct sv_delivery *delivery)
{
	__asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(frame), "r"(sv_signals_deliver), "D"(delivery) : "memory");
}

#else

enum { RED_ZONE = 0 };

static char *interrupted_stack_pointer(const ucontext_t *context) { return (char *)context->uc_mcontext.sp; }
static char *frame_start(const struct sv_delivery *delivery) { return (char *)delivery->info; }
static char *stack_pointer_of_caller(const struct sv_delivery *delivery) { return (char *)delivery->info; }

/* Registers that don't fit in the context lie behind it, and one of its records points to them. */
static void relocate(ucontext_t *context, ptrdiff_t distance)
{
	for (struct _aarch64_ctx *record = (void *)context->uc_mcontext.__reserved; record->magic; record = (void *)((char *)record + record->size))
		if (record->magic == EXTRA_MAGIC)
			((struct extra_context *)record)->datap += distance;
}

static void jump(char *frame, struct sv_delivery *delivery)
{
	register struct sv_delivery *argument __asm__("x0") = delivery;
	register void *target __asm__("x16") = sv_signals_deliver;
	register char *stack __asm__("x1") = frame;
	register void *return_address __asm__("x2") = delivery->return_address;
	register uintptr_t frame_pointer __asm__("x3") = delivery->context->uc_mcontext.regs[29];

	__asm__ volatile("mov sp, x1; mov x30, x2; mov x29, x3; br x16"
			 : : "r"(argument), "r"(target), "r"(stack), "r"(return_address), "r"(frame_pointer) : "memory");
}

#endif

void sv_signal_stack_leave(const struct sv_delivery *delivery, const void *caller_stack_pointer)
{
	/* The processor's saved state needs this alignment. */
	enum { ALIGNMENT = 64 };
	char *bottom = delivery->context->uc_stack.ss_sp;
	char *top = bottom + delivery->context->uc_stack.ss_size;
	char *frame = frame_start(delivery);
	char *interrupted = interrupted_stack_pointer(delivery->context);

	/* A sanitizer may call the handler in the kernel's place, and valgrind's frames are its own. */
	if (caller_stack_pointer != stack_pointer_of_caller(delivery) || sv_tools & SV_VALGRIND)
		return;
	if (frame < bottom || frame >= top || (interrupted > bottom && interrupted <= top))
		return;

	struct sv_delivery *moved = (void *)((uintptr_t)(interrupted - RED_ZONE - sizeof *moved) & -ALIGNMENT);
	ptrdiff_t distance = ((char *)moved - top) & -ALIGNMENT;
	memcpy(frame + distance, frame, top - frame);
	*moved = *delivery;
	moved->info = (void *)((char *)delivery->info + distance);
	moved->context = (void *)((char *)delivery->context + distance);
	relocate(moved->context, distance);
	jump(frame + distance, moved);
}
