//go:build cgo

/* Finds the file that holds some code. dladdr would wait for a dlopen whose constructor may be waiting for us. */
#define _GNU_SOURCE
#include <link.h>

#include "host.h"

struct search {
	uintptr_t address;
	struct sv_module found;
};

static int look_in_module(struct dl_phdr_info *module, size_t size, void *argument)
{
	struct search *search = argument;

	for (int i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		if (segment->p_type == PT_LOAD && search->address - (module->dlpi_addr + segment->p_vaddr) < segment->p_memsz) {
			search->found = (struct sv_module){module->dlpi_name, module->dlpi_addr};
			return 1;
		}
	}
	return 0;
}

struct sv_module sv_find_module(uintptr_t address)
{
	struct search search = {address};

	dl_iterate_phdr(look_in_module, &search);
	return search.found;
}
