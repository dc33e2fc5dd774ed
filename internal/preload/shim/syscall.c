/* Programs reach some system calls through syscall(), because their C library has no function for them. */
#include "library.h"

/* On amd64 and arm64 Linux, variadic arguments arrive where fixed ones would. */
PUBLIC long wrap_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");

long wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	const long arguments[] = {a, b, c, d, e, f};
	long result;

	if (sv_descriptors_syscall(number, arguments, &result) || sv_mappings_syscall(number, arguments, &result))
		return result;
	return sv_next_syscall(number, a, b, c, d, e, f);
}
