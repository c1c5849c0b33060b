/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The calls that load: each merges, and means what it means in the C library. */
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "merge/fixture.h"

SUITE(calls);

/* By name, as the compiler would call the checking variants. All arguments are words. */
static size_t call(const char *name, const void *a, size_t b, size_t c, size_t d, const void *e)
{
	size_t (*function)(const void *, size_t, size_t, size_t, const void *) =
		dlsym(RTLD_DEFAULT, name);

	CHECK(function);
	return function(a, b, c, d, e);
}

static void load_by(const char *name, int fd, char *data)
{
	struct iovec parts[] = { { data, MIB }, { data + MIB, SIZE - MIB } };
	FILE *stream = fdopen(dup(fd), "r");
	char *mapped = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, fd, 0);
	const void *number = (const void *)(intptr_t)fd;

	rewind(stream);
	if (strstr(name, "mem"))
		CHECK(call(name, data, (size_t)mapped, SIZE, SIZE, NULL) ==
		      (size_t)data + (strstr(name, "pcpy") ? SIZE : 0));
	else if (!strncmp(name, "__fread", 7))
		EQUAL(call(name, data, SIZE, 4, SIZE / 4, stream), SIZE / 4);
	else if (strstr(name, "fread"))
		EQUAL(call(name, data, 4, SIZE / 4, (size_t)stream, NULL), SIZE / 4);
	else if (strstr(name, "readv"))
		EQUAL(call(name, number, (size_t)parts, 2, 0, NULL), SIZE);
	else
		EQUAL(call(name, number, (size_t)data, SIZE, strstr(name, "pread") ? 0 : SIZE,
			   (void *)SIZE),
		      SIZE);
	OK(fclose(stream) || munmap(mapped, SIZE));
}

Test(calls, every_variant_merges_with_what_any_other_has_loaded)
{
	static const char *const names[] = {
		"read",		  "__read_chk",	   "pread",
		"pread64",	  "__pread_chk",   "__pread64_chk",
		"readv",	  "preadv",	   "preadv64",
		"preadv2",	  "preadv64v2",	   "fread",
		"fread_unlocked", "__fread_chk",   "__fread_unlocked_chk",
		"memcpy",	  "memmove",	   "mempcpy",
		"__memcpy_chk",	  "__memmove_chk", "__mempcpy_chk",
	};
	size_t before = m_memory();
	int fd = m_file(SIZE, 1);

	for (size_t i = 0; i < CW_COUNT(names); i++) {
		char *data = malloc(SIZE);

		errno = EDOM;
		load_by(names[i], fd, data);
		cr_assert(t_filled(data, SIZE, 1) && m_merged(data) == SIZE, "%s", names[i]);
		EQUAL(m_mappings(data, SIZE), 1);
	}
	CHECK(m_memory() < before + SIZE + 4 * MIB);
}

Test(calls, checking_variant_still_aborts)
{
	char *data = malloc(SIZE);
	pid_t child;

	IN_CHILD (child) {
		OK(close(STDERR_FILENO));
		call("__memcpy_chk", data, (size_t)m_pages(SIZE, 1), SIZE, SIZE - 1, NULL);
	}
	EQUAL(t_wait(child), SIGABRT);
	free(data);
}

Test(calls, read_that_meets_the_end_leaves_the_rest_and_the_position_as_they_should_be)
{
	size_t size = SIZE / 2 + 123;
	int fd = m_file(size, 1);

	for (int i = 0; i < 4; i++) {
		char *data = malloc(SIZE);
		FILE *stream = fdopen(dup(fd), "r");

		memset(data, 7, SIZE);
		rewind(stream);
		errno = EDOM;
		EQUAL(i % 2 ? fread(data, 1, SIZE, stream) : (size_t)read(fd, data, SIZE), size);
		CHECK(errno == EDOM && !feof(stream) == !(i % 2) && !ferror(stream));
		EQUAL(lseek(fd, 0, SEEK_CUR), size);
		CHECK(t_filled(data, size, 1) && data[size] == 7 &&
		      !memcmp(data + size, data + size + 1, SIZE - size - 1));
		EQUAL(m_merged(data), SIZE / 2);
		OK(fclose(stream));
	}
}

Test(calls, read_that_fails_says_why_and_moves_nothing)
{
	char path[64], *data = calloc(SIZE, 1);
	int fd;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", m_file(SIZE, 1));
	fd = open(path, O_WRONLY);
	CHECK(read(fd, data, SIZE) == -1 && errno == EBADF && !lseek(fd, 0, SEEK_CUR));
	CHECK(pread(fd, data, SIZE, -1) == -1 && errno == EINVAL);
	CHECK(read(-1, data, SIZE) == -1 && errno == EBADF);
	CHECK(!*data && !memcmp(data, data + 1, SIZE - 1));
	free(data);
}

Test(calls, fread_gives_what_the_stream_has_buffered_or_had_pushed_back)
{
	FILE *stream = fdopen(m_file(SIZE, 1), "r");
	char *data = malloc(SIZE);
	int first = getc(stream);

	ungetc(first ^ 1, stream);
	EQUAL(fread(data, 1000, SIZE / 1000, stream), SIZE / 1000);
	data[0] ^= 1;
	CHECK(t_filled(data, SIZE / 1000 * 1000, 1) && m_merged(data));
	EQUAL(ftell(stream), SIZE / 1000 * 1000);
	free(data);
}

Test(calls, short_reads_from_a_pipe_are_merged_and_do_not_wait_for_more)
{
	char *source = m_pages(SIZE, 1), *first = m_read(m_file(SIZE, 1), SIZE);
	char *data = malloc(SIZE);
	size_t before = m_memory();
	int ends[2];

	OK(pipe(ends));
	for (size_t done = 0; done < SIZE; done += 64 * KIB) {
		EQUAL(write(ends[1], source + done, 64 * KIB), 64 * KIB);
		EQUAL(read(ends[0], data + done, SIZE - done), 64 * KIB);
	}
	CHECK(t_filled(data, SIZE, 1) && m_merged(data) == SIZE && m_memory() < before + MIB);
	free(first);
	free(data);
}

Test(calls, datagram_is_read_whole)
{
	char *data = malloc(SIZE);
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	EQUAL(write(ends[1], m_pages(100000, 1), 100000), 100000);
	EQUAL(read(ends[0], data, SIZE), 100000);
	CHECK(t_filled(data, 100000, 1));
	free(data);
}

Test(calls, processes_that_share_a_file_position_each_get_a_whole_record)
{
	int fd = m_file(0x1000, 0), *seen = t_shared(33 * sizeof(*seen));
	pid_t children[4];

	for (int record = 0; record < 32; record++)
		EQUAL(pwrite(fd, memset(m_pages(2 * MIB, 0), record, 2 * MIB), 2 * MIB,
			     record * 2 * MIB),
		      2 * MIB);
	for (int i = 0; i < 4; i++) {
		IN_CHILD (children[i]) {
			t_post(&seen[32]);
			t_await(&seen[32], 4);
			for (char *data; read(fd, data = malloc(2 * MIB), 2 * MIB);) {
				CHECK(!memcmp(data, data + 1, 2 * MIB - 1) && m_merged(data));
				t_post(&seen[(int)*data]);
			}
		}
	}
	for (int i = 0; i < 4; i++)
		t_join(children[i]);
	for (int record = 0; record < 32; record++)
		EQUAL(seen[record], 1);
}

static char *load_in_odd_steps(size_t size)
{
	static char step[250001];
	char *data = malloc(size);
	int fd = m_file(size, 1);

	for (size_t done = 0, got; (got = read(fd, step, sizeof(step))); done += got)
		memcpy(data + done, step, got);
	CHECK(t_filled(data, size, 1));
	return data;
}

ALONE(odd_steps)
{
	for (int i = 0; i < 2; i++) {
		char *data = load_in_odd_steps(4 * SIZE);

		CHECK(m_merged(data) >= 4 * SIZE - 32 * KIB && m_mappings(data, 4 * SIZE) <= 2);
	}
}

Test(calls, one_thread_that_copies_in_odd_steps_gets_one_mapping)
{
	m_alone("odd_steps");
}

static void *nothing(void *arg)
{
	return arg;
}

Test(calls, with_other_threads_the_pages_between_odd_steps_wait_for_cow_merge_all)
{
	pthread_t thread;
	size_t bytes;
	char *data;

	OK(pthread_create(&thread, NULL, nothing, NULL) || pthread_join(thread, NULL));
	data = load_in_odd_steps(SIZE);
	CHECK(m_merged(data) > SIZE - 60 * PAGE && m_merged(data) < SIZE - 30 * PAGE);
	OK(cow_merge_all(&bytes));
	CHECK(bytes == SIZE && m_mappings(data, SIZE) == 1 && t_filled(data, SIZE, 1));
	free(data);
}

Test(calls, cow_merge_at_takes_only_the_pages_that_it_was_given)
{
	char *data = malloc(SIZE);
	size_t bytes;

	t_fill(data, SIZE, 1);
	OK(cow_merge_at(data + MIB + 1, 2 * MIB, &bytes));
	CHECK(bytes == 2 * MIB - PAGE && t_filled(data, SIZE, 1));
	OK(cow_merge(cow_mapped_at(data)));
	CHECK(m_merged(data) == SIZE && t_filled(data, SIZE, 1));
	free(data);
}
