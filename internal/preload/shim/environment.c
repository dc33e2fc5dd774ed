/*
 * The settings, as they were when the library was loaded. A program may move or overwrite its
 * environment later, as servers do to set their titles.
 */
#include "library.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define PREFIX "SOFTVERBS_"

/*
 * The engine's Go runtime sees none of the program's GO variables, and has these instead.
 * Preemption would signal the program's threads, and watching a CPU quota would hold descriptors.
 */
static const char *const runtime_settings[] = {"GODEBUG=asyncpreemptoff=1,containermaxprocs=0,updatemaxprocs=0"};

/* Laid out as the kernel starts a process: the arguments, the variables, and the auxiliary vector. */
static const char **start_block;
static const char **variables;

static bool is_setting(const char *variable)
{
	/* Other spellings are kept so that the engine can point them out. */
	return !strncasecmp(variable, PREFIX, strlen(PREFIX)) || !strncmp(variable, "TMPDIR=", strlen("TMPDIR="));
}

static void add_auxiliary_vector(const char **next)
{
	const unsigned long types[] = {AT_PAGESZ, AT_HWCAP, AT_HWCAP2, AT_SECURE, AT_SYSINFO_EHDR};

	for (size_t i = 0; i < COUNT(types); i++) {
		*next++ = (const char *)types[i];
		*next++ = (const char *)getauxval(types[i]);
	}
}

static void copy_environment(void)
{
	enum { OTHER_WORDS = 32 };
	size_t words = OTHER_WORDS, text_size = 0;
	int saved = errno;

	for (char **variable = environ; variable && *variable; variable++) {
		if (is_setting(*variable)) {
			words++;
			text_size += strlen(*variable) + 1;
		}
	}
	/* This runs in every process that has the preload, perhaps before its allocator is ready. */
	const char **block = sv_next_mmap(NULL, words * sizeof *block + text_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (block != MAP_FAILED) {
		char *text = (char *)(block + words);
		start_block = block;
		start_block[0] = "softverbs";
		variables = start_block + 2;

		const char **next = variables;
		for (size_t i = 0; i < COUNT(runtime_settings); i++)
			*next++ = runtime_settings[i];
		for (char **variable = environ; variable && *variable; variable++) {
			if (is_setting(*variable)) {
				*next++ = text;
				text = stpcpy(text, *variable) + 1;
			}
		}
		add_auxiliary_vector(next + 1);
	}
	errno = saved;
}

/* Another library's constructor may use verbs before this one has run. */
__attribute__((constructor)) static void read_environment(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, copy_environment);
}

const char *sv_getenv(const char *name)
{
	size_t length = strlen(name);

	read_environment();
	for (const char **variable = variables; variable && *variable; variable++)
		if (!strncmp(*variable, name, length) && (*variable)[length] == '=')
			return *variable + length + 1;
	return NULL;
}

const char **sv_runtime_arguments(void)
{
	read_environment();
	return start_block;
}
