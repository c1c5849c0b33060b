/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "preload/fixture.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

void p_init(void)
{
#ifdef SANITIZED
	cr_skip_test("a sanitizer replaces malloc() itself");
#endif
}

bool p_in_region(const void *data)
{
	char line[512], *from, *to;
	FILE *maps = fopen("/proc/self/maps", "r");
	bool found = false;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps))
		if (sscanf(line, "%p-%p", (void **)&from, (void **)&to) == 2 &&
		    (const char *)data >= from && (const char *)data < to)
			found = strstr(line, "memfd:cowshm");
	fclose(maps);
	return found && cow_mapped_at(data);
}

char *p_block(size_t size, uint64_t seed)
{
	char *data = malloc(size);

	CHECK(data && p_in_region(data));
	if (seed)
		t_fill(data, size, seed);
	return data;
}

cow_region *p_region(void)
{
	static cow_region *region;

	if (!region) {
		char *data = p_block(2 * MIB, 0);

		region = cow_region_of(cow_mapped_at(data));
		free(data);
	}
	return region;
}

size_t p_backed(void)
{
	struct stat status;

	OK(fstat(cow_region_fd(p_region()), &status));
	return status.st_blocks * 512;
}

bool p_zero(const char *data, size_t size)
{
	return !*data && !memcmp(data, data + 1, size - 1);
}

bool p_faults(char *at)
{
	pid_t child;

	IN_CHILD (child) {
		OK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }));
		signal(SIGSEGV, SIG_DFL);
		*(volatile char *)at = 1;
	}
	return t_wait(child) == SIGSEGV;
}

bool p_shares(const char *data, size_t size)
{
	cow_buf *snapshot;
	bool same;

	OK(cow_slice_at(data, size, &snapshot));
	same = !memcmp(cow_data(snapshot), data, size);
	cow_release(snapshot);
	return same;
}
