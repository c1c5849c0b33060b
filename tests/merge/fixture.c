/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "merge/fixture.h"

#include <sys/stat.h>

cow_region *m_region;

void m_use_region(size_t limit)
{
	m_region = t_region(limit);
	OK(setenv("COWSHM_REGION", cow_region_name(m_region), 1));
}

void m_init(void)
{
#ifdef SANITIZED
	cr_skip_test("a sanitizer replaces malloc() itself");
#endif
	m_use_region(GIB);
}

void m_check_empty(void)
{
	struct stat status;

	OK(cow_region_trim(m_region));
	OK(cow_region_check(m_region));
	EQUAL(t_stat(m_region, COW_STAT_BUFFERS), 0);
	OK(fstat(cow_region_fd(m_region), &status));
	CHECK((size_t)status.st_blocks * 512 < MIB);
}

int m_file(size_t size, uint64_t seed)
{
	int fd = memfd_create("model", 0);
	char *bytes = m_pages(size, seed);

	EQUAL(pwrite(fd, bytes, size, 0), size);
	OK(munmap(bytes, size));
	return fd;
}

char *m_read(int fd, size_t size)
{
	char *data = malloc(size);

	CHECK(data);
	EQUAL(pread(fd, data, size, 0), size);
	return data;
}

size_t m_merged(const void *data)
{
	return cow_merged(cow_mapped_at(data));
}

size_t m_memory(void)
{
	struct stat status;

	OK(fstat(cow_region_fd(m_region), &status));
	return t_memory("/proc/self/smaps_rollup", "Anonymous") + status.st_blocks * 512;
}

unsigned m_mappings(const char *data, size_t size)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *from;
	unsigned count = 0;

	CHECK(maps);
	while (fgets(line, sizeof(line), maps))
		count += sscanf(line, "%p", (void **)&from) == 1 && from >= data &&
			 from < data + size;
	fclose(maps);
	return count;
}

int m_why(void)
{
	const struct cow_member *member;
	cow_survey *survey;
	cow_region *seen;
	int why = -1;

	OK(cow_region_open(cow_region_name(m_region), 0, COW_INSPECT, &seen));
	OK(cow_survey_take(seen, &survey));
	for (size_t i = 0; (member = cow_survey_member(survey, i)); i++)
		if (member->pid == getpid() && member->unmerged)
			why = member->unmerged_why;
	cow_survey_free(survey);
	cow_region_close(seen);
	return why;
}

void m_alone(const char *work)
{
	char variable[128], region[128], name[] = "alone";
	pid_t child;

	snprintf(variable, sizeof(variable), "ALONE=%s", work);
	snprintf(region, sizeof(region), "COWSHM_REGION=%s", cow_region_name(m_region));
	IN_CHILD (child) {
		OK(putenv(variable) || putenv(region));
		/* The test runner would take the new program for one of its workers. */
		OK(unsetenv("BXFI_MAP"));
		execl("/proc/self/exe", name, NULL);
		CHECK(false);
	}
	t_join(child);
}

bool m_is_alone(const char *work)
{
	const char *wanted = getenv("ALONE");

	if (!wanted || strcmp(wanted, work) != 0)
		return false;
	OK(cow_region_open(NULL, 0, COW_EXISTING, &m_region));
	return true;
}
