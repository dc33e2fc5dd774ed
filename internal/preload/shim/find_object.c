/*
 * GCC's unwinder, which is linked into the shim, calls _dl_find_object if it was itself built for
 * glibc 2.35 or later. A build for an older glibc gets this private one.
 */
#include "library.h"

#include <link.h>

#if !__GLIBC_PREREQ(2, 35)

/* The first fields of glibc's struct dl_find_object, on amd64 and arm64. */
struct found_object {
	unsigned long long flags;
	void *map_start, *map_end, *link_map, *eh_frame;
};

struct search {
	uintptr_t address;
	void *eh_frame;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;
	bool holds_address = false;

	search->eh_frame = NULL;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uintptr_t start = object->dlpi_addr + segment->p_vaddr;
		if (segment->p_type == PT_LOAD && search->address - start < segment->p_memsz)
			holds_address = true;
		if (segment->p_type == PT_GNU_EH_FRAME)
			search->eh_frame = (void *)start;
	}
	return holds_address;
}

/* The unwinder reads only eh_frame. */
int _dl_find_object(void *address, struct found_object *result)
{
	struct search search = {.address = (uintptr_t)address};

	if (!dl_iterate_phdr(search_object, &search))
		return -1;
	*result = (struct found_object){.eh_frame = search.eh_frame};
	return 0;
}

#endif
