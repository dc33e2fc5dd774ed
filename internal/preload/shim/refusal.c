/* The shim's part of --explain, which needs no engine. */
#include "library.h"

static bool explains(void)
{
	static const char *const words[] = {"on", "true", "yes", "1"};
	const char *setting = getenv("SOFTVERBS_EXPLAIN");

	for (size_t i = 0; setting && i < COUNT(words); i++)
		if (!strcasecmp(setting, words[i]))
			return true;
	return false;
}

int sv_explain(int error, const char *call, const char *reason, unsigned *printed)
{
	enum { FREE_LINES = 3 };
	int saved = errno;

	/* The count comes first, since some programs post until a queue is full, over and over. */
	if (__atomic_load_n(printed, __ATOMIC_RELAXED) < FREE_LINES) {
		__atomic_fetch_add(printed, 1, __ATOMIC_RELAXED);
		if (explains())
			dprintf(STDERR_FILENO, "softverbs: %s: %s\n", call, reason ?: strerror(error));
	}
	errno = saved;
	return sv_explained(error);
}
