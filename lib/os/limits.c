/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/limits.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/util.h"

bool cw_os_read_text(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got;

	if (fd < 0)
		return false;
	got = read(fd, text, size - 1);
	close(fd);
	text[MAX(got, 0)] = '\0';
	return got > 0;
}

/* The @nth number in a file. "max", -1 and a missing file all mean no limit. */
static uint64_t read_limit(const char *folder, const char *file, int nth)
{
	char path[PATH_MAX + 32], text[64], *at = text;
	long long value = 0;

	snprintf(path, sizeof(path), "%s/%s", folder, file);
	if (!cw_os_read_text(path, text, sizeof(text)))
		return UINT64_MAX;
	for (int i = 0; i <= nth; i++)
		value = strtoll(at, &at, 10);
	return value > 0 ? (uint64_t)value : UINT64_MAX;
}

static uint64_t memory_of(const char *folder)
{
	uint64_t most = read_limit(folder, "memory.max", 0);
	/* Shared memory cannot be reclaimed without swap, so past this one everything crawls. */
	uint64_t high = read_limit(folder, "memory.high", 0);
	uint64_t old = read_limit(folder, "memory.limit_in_bytes", 0);

	return MIN(MIN(most, high), old);
}

static uint64_t cpus_of(const char *folder)
{
	uint64_t quota = read_limit(folder, "cpu.max", 0);

	if (quota != UINT64_MAX)
		return cw_div_up(quota, read_limit(folder, "cpu.max", 1));
	quota = read_limit(folder, "cpu.cfs_quota_us", 0);
	if (quota != UINT64_MAX)
		return cw_div_up(quota, read_limit(folder, "cpu.cfs_period_us", 0));
	return UINT64_MAX;
}

/* The least that @limit_of gives for any cgroup of this process, of either version, or above it. */
static uint64_t cgroup_limit(const char *controller, uint64_t (*limit_of)(const char *folder))
{
	char text[4096], folder[PATH_MAX], *rest = text, *line;
	uint64_t least = UINT64_MAX;

	if (!cw_os_read_text("/proc/self/cgroup", text, sizeof(text)))
		return least;
	while ((line = strsep(&rest, "\n"))) {
		const char *controllers;

		strsep(&line, ":");
		controllers = strsep(&line, ":");
		if (!line || (*controllers && !strstr(controllers, controller)))
			continue;
		snprintf(folder, sizeof(folder), "/sys/fs/cgroup/%s%s", controllers, line);
		while (strlen(folder) >= strlen("/sys/fs/cgroup")) {
			uint64_t limit = limit_of(folder);

			least = MIN(least, limit);
			*strrchr(folder, '/') = '\0';
		}
	}
	return least;
}

uint64_t cw_os_memory_limit(void)
{
	uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	uint64_t cgroup = cgroup_limit("memory", memory_of);

	return MIN(machine, cgroup);
}

unsigned cw_os_cpu_limit(void)
{
	uint64_t quota = cgroup_limit("cpu", cpus_of), cpus = CPU_SETSIZE;
	cpu_set_t mask;

	/* It fails only on a machine with more processors than the mask has bits. */
	if (!sched_getaffinity(0, sizeof(mask), &mask))
		cpus = CPU_COUNT(&mask);
	return MIN(cpus, quota);
}

uint64_t cw_os_mapping_limit(void)
{
	uint64_t limit = read_limit("/proc/sys/vm", "max_map_count", 0);

	return limit == UINT64_MAX ? 65530 : limit;
}

uint64_t cw_os_rlimit(int resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) ? UINT64_MAX : limit.rlim_cur;
}

bool cw_os_stopped(unsigned pid)
{
	char path[32], text[128];
	const char *name_end;

	snprintf(path, sizeof(path), "/proc/%u/stat", pid);
	name_end = cw_os_read_text(path, text, sizeof(text)) ? strrchr(text, ')') : NULL;
	return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

unsigned cw_os_threads(void)
{
	struct stat tasks;

	/* A folder's links are its own two, and one for each folder in it. */
	return stat("/proc/self/task", &tasks) || tasks.st_nlink < 3 ? 0 : tasks.st_nlink - 2;
}

bool cw_os_allowed(enum cw_feature feature)
{
	static const char *const names[] = { "huge", "punch", "scan", "pagemap" };
	const char *list = getenv("COWSHM_DISABLE");

	return !list || !strstr(list, names[feature]);
}
