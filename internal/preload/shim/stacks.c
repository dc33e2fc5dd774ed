/* The program's stack at each call, for the checker's reports. */
#include "library.h"

#include <link.h>
#include <unwind.h>

enum { MAX_STACKS = 1 << 16, REMEMBERED = 8 };

/* Every stack that has been seen, once, so that the engine can tell them apart by their addresses. Entries are set atomically. */
static struct sv_stack *stacks[MAX_STACKS];

/*
 * Unwinding costs far more than a post. So a thread remembers where each return address of its recent
 * stacks lay, and one is the same stack again if they are all still there.
 */
static __thread struct recent {
	const uintptr_t *base;
	const struct sv_stack *stack;
	uint32_t slots[SV_STACK_DEPTH];
} recent[REMEMBERED];
static __thread unsigned next_recent;
static __thread const struct sv_stack *current;

struct walk {
	struct sv_stack stack;
	struct recent found;
	/* The lowest word of the frame that is being left. */
	const uintptr_t *frame_bottom;
	bool is_repeatable;
};

static _Unwind_Reason_Code take_frame(struct _Unwind_Context *context, void *argument)
{
	struct walk *walk = argument;
	uintptr_t address = _Unwind_GetIP(context);
	/* This is the top of the frame that returns to the address. */
	const uintptr_t *top = (const uintptr_t *)_Unwind_GetCFA(context), *slot = top - 1;

	if (!address || walk->stack.depth == SV_STACK_DEPTH)
		return _URC_END_OF_STACK;
	if (top <= walk->found.base && !walk->stack.depth)
		return _URC_NO_REASON; /* the capture's own frames */
	/* A signal's frame may lie on another stack. */
	enum { LARGEST_FRAME = 1 << 20 };
	walk->is_repeatable &= top > walk->frame_bottom && top - walk->frame_bottom < LARGEST_FRAME;
	while (walk->is_repeatable && slot > walk->frame_bottom && *slot != address)
		slot--;
	walk->is_repeatable = walk->is_repeatable && *slot == address;
	walk->found.slots[walk->stack.depth] = slot - walk->found.base;
	walk->stack.addresses[walk->stack.depth++] = address;
	walk->frame_bottom = top;
	return _URC_NO_REASON;
}

/* Returns NULL if there is no room for another. */
static const struct sv_stack *intern(const struct sv_stack *stack)
{
	enum { MAX_PROBES = 64 };
	uintptr_t hash = 0;

	for (int i = 0; i < stack->depth; i++)
		hash = (hash ^ stack->addresses[i]) * 0x9e3779b97f4a7c15 >> 7;
	for (int probe = 0; probe < MAX_PROBES; probe++) {
		struct sv_stack **place = &stacks[(hash + probe) % MAX_STACKS], *found = __atomic_load_n(place, __ATOMIC_ACQUIRE);
		if (!found) {
			struct sv_stack *copy = malloc(sizeof *copy);
			if (!copy)
				return NULL;
			*copy = *stack;
			if (__atomic_compare_exchange_n(place, &found, copy, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE))
				return copy;
			free(copy);
		}
		if (found->depth == stack->depth && !memcmp(found->addresses, stack->addresses, stack->depth * sizeof *stack->addresses))
			return found;
	}
	return NULL;
}

static bool is_same(const struct recent *known, const uintptr_t *base)
{
	if (known->base != base)
		return false;
	for (int i = 0; i < known->stack->depth; i++)
		if (base[known->slots[i]] != known->stack->addresses[i])
			return false;
	return true;
}

__attribute__((noinline)) void sv_stacks_capture(void)
{
	const uintptr_t *base = __builtin_frame_address(0);

	for (int i = 0; i < REMEMBERED; i++) {
		if (is_same(&recent[i], base)) {
			current = recent[i].stack;
			return;
		}
	}
	struct walk walk = {.found.base = base, .frame_bottom = base, .is_repeatable = true};
	_Unwind_Backtrace(take_frame, &walk);
	current = intern(&walk.stack);
	walk.found.stack = current;
	if (current && walk.is_repeatable)
		recent[next_recent++ % REMEMBERED] = walk.found;
}

const struct sv_stack *sv_stacks_current(void) { return current; }
