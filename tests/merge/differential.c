/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Random operations, each done to a diverted block and to one of glibc's, which nothing here ever
 * merges. Results and bytes must stay the same. Several processes run at once over a few files that
 * have much in common, so that they meet in all states of each other's twins.
 */
#include <sys/uio.h>

#include "merge/fixture.h"

#define SLOTS 4
#define FILES 4
#define FILE_SIZE (5 * MIB)
#define OPERATIONS 400

SUITE(differential);

void *__libc_memalign(size_t alignment, size_t size);

static int files[FILES];
static uint64_t state, merged_seen;

static struct slot {
	char *sides[2]; /* ours, and glibc's */
	size_t size, loaded;
	int file;
} slots[SLOTS];

static size_t below(size_t limit)
{
	return t_random(&state) % limit;
}

/* A few sizes, so that blocks meet. */
static size_t some_size(void)
{
	static const size_t sizes[] = { 300000, MIB, MIB + 100, 4 * MIB + 5000 };

	return sizes[below(CW_COUNT(sizes))];
}

static void renew(struct slot *slot)
{
	free(slot->sides[0]);
	free(slot->sides[1]);
	*slot = (struct slot){ .size = some_size(), .file = files[below(FILES)] };
	slot->sides[0] = calloc(slot->size, 1);
	slot->sides[1] = memset(__libc_memalign(PAGE, slot->size), 0, slot->size);
	CHECK(cow_mapped_at(slot->sides[0]) && !cow_mapped_at(slot->sides[1]));
}

static void resize(struct slot *slot)
{
	size_t less = slot->size - below(9000),
	       size = below(2) ? some_size() : MAX(less, 288 * KIB);
	size_t kept = MIN(size, slot->size);
	char *plain = memcpy(__libc_memalign(PAGE, size), slot->sides[1], kept);

	free(slot->sides[1]);
	slot->sides[1] = plain;
	CHECK(slot->sides[0] = realloc(slot->sides[0], size));
	for (int side = 0; side < 2; side++)
		memset(slot->sides[side] + kept, 3, size - kept);
	slot->size = size;
	slot->loaded = MIN(slot->loaded, size);
}

/* Gives a digest of the result and of where the file is left. */
static size_t load_side(int how, int file, char *to, size_t size, off_t at)
{
	static char buffer[FILE_SIZE];
	char path[64];
	FILE *stream;
	size_t got;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	CHECK((stream = fopen(path, "r")) && !fseek(stream, at, SEEK_SET));
	if (how == 0)
		got = pread(file, to, size, at);
	else if (how == 1)
		got = lseek(fileno(stream), at, SEEK_SET) + read(fileno(stream), to, size);
	else if (how == 2)
		got = fread(to, 1, size, stream);
	else if (how == 3)
		got = preadv(file,
			     (struct iovec[]){ { to, size / 3 }, { to + size / 3, size / 2 } }, 2,
			     at);
	else
		memcpy(to, buffer, got = pread(file, buffer, size, at));
	got = got * 31 + lseek(fileno(stream), 0, SEEK_CUR) * (how == 1) +
	      ftell(stream) * (how == 2);
	OK(fclose(stream));
	return got;
}

static void load(struct slot *slot)
{
	size_t offset = below(8) ? slot->loaded : below(slot->size), left = slot->size - offset;
	size_t step = below(700000), size = below(3) ? MIN(step, left) : left;
	off_t at = (off_t)(below(16) ? offset : below(FILE_SIZE));
	int how = (int)below(5);

	if (below(2))
		size -= MIN(size, (offset + size) % PAGE);
	EQUAL(load_side(how, slot->file, slot->sides[0] + offset, size, at),
	      load_side(how, slot->file, slot->sides[1] + offset, size, at));
	slot->loaded = offset + size;
	merged_seen += m_merged(slot->sides[0]);
}

static void change(struct slot *slot, int how)
{
	const struct slot *other = &slots[below(SLOTS)];
	size_t offset = below(2) ? 0 : below(slot->size), from = below(2) ? 0 : below(other->size);
	size_t size = below(MIN(slot->size - offset, other->size - from)) + 1;

	for (int side = 0; side < 2; side++) {
		char *at = slot->sides[side] + offset;

		if (how == 0)
			at[size - 1] ^= 1;
		else if (how == 1)
			memset(at, (int)size, size);
		else if (how == 2)
			memmove(at, other->sides[side] + from, size);
		else if (how == 3)
			OK(madvise(at - offset % PAGE, size - size % PAGE, MADV_DONTNEED));
		else if (!side)
			OK(cow_merge_at(at, size, NULL));
	}
}

static void compare(const struct slot *slot)
{
	CHECK(!memcmp(slot->sides[0], slot->sides[1], slot->size));
}

static void share(const struct slot *slot)
{
	cow_buf *snapshot = NULL;
	int err = cow_slice_at(slot->sides[0], slot->size, &snapshot);

	CHECK(!err || err == -ENOSPC);
	CHECK(err || !memcmp(cow_data(snapshot), slot->sides[1], slot->size));
	cow_release(snapshot);
}

static void operate(int count, bool may_fork)
{
	pid_t child;

	while (count--) {
		struct slot *slot = &slots[below(SLOTS)];
		size_t draw = below(100);

		compare(slot);
		if (draw < 15)
			renew(slot);
		else if (draw < 65)
			load(slot);
		else if (draw < 85)
			change(slot, (int)below(5));
		else if (draw < 90)
			resize(slot);
		else if (draw < 93)
			OK(cow_merge_all(NULL));
		else if (draw < 96)
			OK(cow_region_trim(m_region));
		else if (draw < 99 || !may_fork)
			share(slot);
		else {
			IN_CHILD (child)
				operate(20, false);
			operate(10, false);
			t_join(child);
		}
		compare(slot);
	}
}

/* $SEED chooses another run. */
static void run(void)
{
	const char *chosen = getenv("SEED");
	uint64_t seed = chosen ? strtoull(chosen, NULL, 0) : 1;
	pid_t children[3];

	for (int i = 0; i < FILES; i++)
		files[i] = m_file(FILE_SIZE, 1);
	EQUAL(pwrite(files[1], "changed", 7, 200000), 7);
	EQUAL(pwrite(files[2], m_pages(MIB, 2), MIB, 600000), MIB);
	EQUAL(pwrite(files[3], m_pages(4 * MIB, 3), 4 * MIB, 3 * PAGE), 4 * MIB);
	for (int i = 0; i < 3; i++) {
		IN_CHILD (children[i]) {
			/* Two do the very same. */
			state = seed * 2 + i / 2;
			for (int slot = 0; slot < SLOTS; slot++)
				renew(&slots[slot]);
			operate(OPERATIONS, true);
			CHECK(merged_seen > 20 * MIB);
		}
	}
	for (int i = 0; i < 3; i++)
		t_join(children[i]);
}

ALONE(with_one_thread)
{
	run();
}

Test(differential, processes_of_one_thread_get_what_glibc_gives)
{
	m_alone("with_one_thread");
	m_check_empty();
}

Test(differential, so_do_others_in_a_region_that_is_often_full)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, (void *(*)(void *))(void (*)(void))pause, NULL));
	m_use_region(64 * MIB);
	run();
	m_check_empty();
}
