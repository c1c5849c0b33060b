/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "support/support.h"

#include <dirent.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffer/buffer.h"

void t_fail(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual == expected)
		fprintf(stderr, "%s:%d: not true: %s\n", file, line, what);
	else
		fprintf(stderr, "%s:%d: %s is %" PRId64 ", not %" PRId64 "\n", file, line, what,
			actual, expected);
	fprintf(stderr, "  last error: %s\n", cow_last_error());
	abort();
}

bool t_error_says(const char *words)
{
	return strstr(cow_last_error(), words);
}

cow_region *t_region(size_t limit)
{
	cow_region *region;

	unsetenv("COWSHM_REGION");
	OK(cow_region_open(NULL, limit, 0, &region));
	return region;
}

uint64_t t_stat(cow_region *region, enum cow_stat which)
{
	uint64_t value;

	OK(cow_region_stat(region, which, &value));
	return value;
}

#ifdef COWSHM_TESTING
void t_region_done(cow_region *region)
{
	const struct cw_region *r = &region->core;

	OK(cow_region_check(region));
	EQUAL(t_stat(region, COW_STAT_BUFFERS), 0);
	EQUAL(t_stat(region, COW_STAT_USED), 0);
	OK(cow_region_trim(region));
	OK(cow_region_check(region));
	for (uint32_t index = 1; index < cw_table_top(r, CW_CONTEXTS); index++)
		EQUAL(r->contexts[index].kind, CW_FREE);
	if (!r->cannot_punch && !r->header->unclean) {
		EQUAL(t_stat(region, COW_STAT_COMMITTED), 0);
		EQUAL(lseek(cow_region_fd(region), r->layout.pool_offset[0], SEEK_DATA), -1);
	}
	cow_region_close(region);
}
#endif

static uint64_t word_at(size_t index, uint64_t seed)
{
	return (index + 1) * UINT64_C(0x9e3779b97f4a7c15) + seed * UINT64_C(0x0101010101010101);
}

__attribute__((no_sanitize("undefined"))) void t_fill(void *data, size_t size, uint64_t seed)
{
	uint64_t last = word_at(size / 8, seed);

	for (size_t i = 0; i < size / 8; i++) {
		uint64_t word = word_at(i, seed);

		memcpy((char *)data + 8 * i, &word, 8);
	}
	memcpy((char *)data + size / 8 * 8, &last, size % 8);
}

__attribute__((no_sanitize("undefined"))) bool t_filled(const void *data, size_t size,
							uint64_t seed)
{
	uint64_t last = word_at(size / 8, seed), wrong = 0;

	for (size_t i = 0; i < size / 8; i++) {
		uint64_t word;

		memcpy(&word, (const char *)data + 8 * i, 8);
		wrong |= word ^ word_at(i, seed);
	}
	return !wrong && !memcmp((const char *)data + size / 8 * 8, &last, size % 8);
}

cow_buf *t_buffer(cow_region *region, size_t size, unsigned flags, uint64_t seed)
{
	cow_buf *buf;

	OK(cow_alloc(region, size, flags, &buf));
	t_fill(t_mutable(buf), size, seed);
	return buf;
}

bool t_holds(const cow_buf *buf, uint64_t seed)
{
	return t_filled(cow_data(buf), cow_size(buf), seed);
}

void t_publish(cow_region *region, const char *name, size_t size, uint64_t seed)
{
	cow_buf *buf = t_buffer(region, size, 0, seed);

	OK(cow_publish(buf, name));
	cow_release(buf);
}

char *t_mutable(cow_buf *buf)
{
	void *data;

	OK(cow_mutable_data(buf, &data));
	return data;
}

char *t_map(cow_buf *buf)
{
	void *data;

	OK(cow_map(buf, &data));
	return data;
}

cow_buf *t_clone(cow_buf *buf)
{
	cow_buf *clone;

	OK(cow_clone(buf, &clone));
	return clone;
}

cow_buf *t_lookup(cow_region *region, const char *name)
{
	cow_buf *buf;

	OK(cow_lookup(region, name, &buf));
	return buf;
}

cow_buf *t_import(cow_region *region, const cow_ticket *ticket)
{
	cow_buf *buf;

	OK(cow_import(region, ticket, &buf));
	return buf;
}

uint64_t t_random(uint64_t *state)
{
	uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);

	x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
	x = (x ^ x >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return x ^ x >> 32;
}

pid_t t_fork(void)
{
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

void t_exit(void)
{
	_exit(0);
}

int t_wait(pid_t pid)
{
	int status;

	EQUAL(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)), pid);
	if (WIFSIGNALED(status))
		return WTERMSIG(status);
	EQUAL(WEXITSTATUS(status), 0);
	return 0;
}

void t_join(pid_t pid)
{
	EQUAL(t_wait(pid), 0);
}

void t_kill(pid_t pid)
{
	OK(kill(pid, SIGKILL));
	EQUAL(t_wait(pid), SIGKILL);
}

void t_drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { 0 };

	OK(syscall(SYS_capset, &header, none));
}

bool t_has_scan(void)
{
	struct cow_platform platform;

	OK(cow_platform_probe(&platform));
	return !strcmp(platform.dirty_pages, "scan");
}

void *t_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

void t_post(int *counter)
{
	cw_add(counter, 1);
}

void t_await(const int *counter, int value)
{
	uint64_t deadline = cw_os_deadline(30000);

	for (unsigned turns = 0; cw_acquire(counter) < value; cw_os_backoff(&turns))
		CHECK(cw_os_now_ns() < deadline);
}

uint64_t t_memory(const char *file, const char *field)
{
	FILE *stream = fopen(file, "r");
	uint64_t kib = UINT64_MAX;
	char line[256];

	CHECK(stream);
	while (fgets(line, sizeof(line), stream))
		if (!strncmp(line, field, strlen(field)) && line[strlen(field)] == ':')
			kib = strtoull(line + strlen(field) + 1, NULL, 10);
	fclose(stream);
	CHECK(kib != UINT64_MAX);
	return kib * KIB;
}

unsigned t_mappings(void)
{
	FILE *stream = fopen("/proc/self/maps", "r");
	unsigned lines = 0;

	CHECK(stream);
	for (int c; (c = getc_unlocked(stream)) != EOF;)
		lines += c == '\n';
	fclose(stream);
	return lines;
}

unsigned t_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	unsigned count = 0;

	CHECK(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}
