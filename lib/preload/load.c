/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Merging a block while an unmodified program loads it: which writes are taken for loading, and
 * how they are run. Only libcowshm-merge.so has this.
 *
 * Merging what nobody else has is a waste, and makes writing to it slow. So a block is merged only
 * while it is filled for the first time, from front to back, with bytes that came from outside the
 * program. And a place in the program whose blocks are freed before anybody shares them is passed
 * over for a while. None of these guesses bears on the bytes: those are right whatever is decided.
 */
#include "preload/load.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/devices.h"

/* Writes too small to be seen may have filled this much between two that are. */
#define GAP_MAX ((size_t)192 << 10)
/* From here on, asking the kernel about a copy's source costs little beside the copy. */
#define ASK_MIN ((size_t)8 << 20)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

bool cw_merging = true;
CW_THREAD_LOCAL int cw_latest_read = -1;

/* The serial number of the newest block at the latest read. */
static uint64_t read_serial;

void cw_load_note_read(void)
{
	uint64_t serial = cw_load(&cw_block_serial);

	if (cw_load(&read_serial) != serial)
		cw_store(&read_serial, serial);
}

/* Whether any of the whole pages in a range has memory. */
static bool any_resident(const char *at, size_t size)
{
	uintptr_t from = cw_round_up((uintptr_t)at, CW_PAGE);
	uintptr_t to = cw_round_down((uintptr_t)at + size, CW_PAGE);
	unsigned char present[1024];

	for (size_t pages; from < to; from += pages * CW_PAGE) {
		pages = MIN((to - from) / CW_PAGE, sizeof(present));
		if (mincore((void *)from, pages * CW_PAGE, present))
			return true;
		for (size_t i = 0; i < pages; i++)
			if (present[i] & 1)
				return true;
	}
	return false;
}

static bool is_mapped_file(const char *at)
{
	int saved = errno, fd, cancel_state;
	uint64_t entry = 0;

	(void)*(const volatile char *)at;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	if (fd >= 0 &&
	    pread(fd, &entry, sizeof(entry), (uintptr_t)at / CW_PAGE * sizeof(entry)) < 0)
		entry = 0;
	if (fd >= 0)
		close(fd);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
	/* In doubt it is: a process that is not dumpable cannot open its own pagemap. */
	return fd < 0 || entry & PAGEMAP_FILE;
}

/* A copy loads if something was read since the block was allocated, or if its source was. */
static bool copies_from_outside(const struct cw_load *load)
{
	const struct cw_block *source;

	if (cw_load(&read_serial) >= load->block->use.serial)
		return true;
	source = cw_table_around(load->from);
	if (source)
		return cw_load(&source->use.read_into) || cw_load(&source->use.loaded);
	return (!load->block->use.reused || load->block->size >= ASK_MIN) &&
	       is_mapped_file(load->from + load->size / 2);
}

static bool close_block(struct cw_block *block, enum cow_unmerged why)
{
	cw_outcome_close(block, why);
	return false;
}

bool cw_load_wanted(struct cw_load *load)
{
	struct cw_block *block = load->size < CW_LOAD_MIN ? NULL : cw_table_around(load->to);
	size_t offset, loaded;

	if (!block || !cw_load(&block->data) || cw_exempt(load->caller))
		return false;
	load->block = block;
	if (!load->from)
		cw_store(&block->use.read_into, true);
	if (cw_load(&block->use.closed))
		return false;
	offset = load->to - block->start;
	loaded = cw_load(&block->use.loaded);
	if (offset >= block->size || load->size > block->size - offset)
		return false;
	if (!loaded && load->from && !copies_from_outside(load))
		return close_block(block, COW_UNMERGED_COMPUTED);
	if (offset < loaded || offset - loaded > GAP_MAX)
		return close_block(block, COW_UNMERGED_REWRITTEN);
	if (!loaded && !cw_site_allows(block, load->caller))
		return close_block(block, COW_UNMERGED_SHORT_LIVED);
	return true;
}

bool cw_load_fits(const struct cw_load *load, uint64_t left)
{
	return load->block->use.loaded || left >= load->block->size / 8 ||
	       close_block(load->block, COW_UNMERGED_COMPUTED);
}

/* The thread is in the middle of a file, and has about so many bytes of it to go. */
static bool about_to_read(size_t size)
{
	struct stat status;
	off_t at;

	return !fstat(cw_latest_read, &status) && S_ISREG(status.st_mode) &&
	       (at = lseek(cw_latest_read, 0, SEEK_CUR)) > 0 &&
	       status.st_size - at >= (off_t)(size - size / 8);
}

/* Pages that have no memory may be in swap, so they are discarded all the same. */
bool cw_load_clear(char *at, size_t size)
{
	const struct cw_block *block = cw_table_around(at);
	int saved = errno;
	bool done = block && !block->use.reused && !cw_load(&block->merged) &&
		    !cw_load(&block->ceded) && size >= block->size / 2 &&
		    size <= (size_t)(block->start + block->capacity - at) && about_to_read(size) &&
		    !any_resident(at, size) && !cw_next.madvise(at, size, MADV_DONTNEED);

	errno = saved;
	return done;
}

static size_t fill(void *to, size_t size, void *arg)
{
	struct cw_load *load = arg;
	size_t got = load->fill(to, size, load);

	load->ended = got < size;
	return got;
}

/* With the block taken, before the first step of a call: why not to merge it, or -1. */
static int objection(const struct cw_load *load)
{
	struct cw_block *block = load->block;

	/* A program that works on each part as it arrives, as sort does, shows by the second. */
	if (++block->use.loads == 2 && !cw_merge_still(block))
		return COW_UNMERGED_REWRITTEN;
	if (!block->use.unpinned && any_resident(load->to, load->size)) {
		if (cw_os_has_pins(CW_DOUBT_DEVICES))
			return COW_UNMERGED_PINNED;
		block->use.unpinned = true;
	}
	return -1;
}

/* Inside a section. Sets @write->done, and gives false if no more of the block is to be merged. */
static bool step(struct cw_load *load, struct cow_write *write, bool first)
{
	struct cw_block *block = load->block;
	uint64_t began = cw_now_ns();
	int why = -1, err = 0;

	if (!cw_block_try(block))
		return false;
	/* After taking it: see cede() in pages.c. */
	if (cw_load(&block->ceded) || cw_load(&cw_all_locked))
		why = COW_UNMERGED_CEDED;
	else if (!block->buf)
		why = COW_UNMERGED_FULL;
	else if (first)
		why = objection(load);
	if (why < 0 && (err = cw_merge_step(block, write)))
		why = cw_reason_of(err);
	cw_store(&block->use.loaded, write->offset + write->done);
	block->use.spent_ns += cw_now_ns() - began;
	cw_outcome_set(block, why < 0 ? COW_UNMERGED_COMPUTED : why);
	/* Past some pages that differ, the rest may be equal again. */
	if (why >= 0 && (err != -ENODATA || !write->done))
		cw_store(&block->use.closed, true);
	cw_block_give(block);
	return !cw_load(&block->use.closed);
}

static bool try_step(struct cw_load *load, struct cow_write *write, bool first)
{
	sigset_t mask;
	bool going;

	if (!cw_section_enter_unsignalled(&mask))
		return close_block(load->block, COW_UNMERGED_BUSY);
	/* The kernel may still be reading into bytes that no earlier call is known to have filled.
	 */
	write->alone = __libc_single_threaded && write->offset == cw_load(&load->block->use.loaded);
	going = step(load, write, first);
	cw_section_leave_unsignalled(&mask);
	return going;
}

/* So that the source's faults, which the program may handle, come outside of any lock. */
static void touch(const char *from, size_t size)
{
	for (size_t at = 0; at < size; at += CW_PAGE)
		(void)*(const volatile char *)(from + at);
	(void)*(const volatile char *)(from + size - 1);
}

size_t cw_load_run(struct cw_load *load)
{
	size_t done = 0, touched = 0;
	const char *source = load->from;

	for (bool going = true; going && done < load->size && !load->ended;) {
		struct cow_write write = {
			.offset = load->to + done - load->block->start,
			.size = load->size - done,
			.fill = load->fill ? fill : NULL,
			.arg = load,
			.from = load->from,
		};
		size_t reach = done + MIN(write.size, COW_WRITE_STEP);

		if (source && touched < reach)
			touch(source + touched, reach - touched);
		touched = reach;
		going = try_step(load, &write, !done);
		done += write.done;
		load->from = source ? source + done : NULL;
	}
	if (!load->fill)
		return load->size;
	if (done < load->size && !load->ended)
		done += load->fill(load->to + done, load->size - done, load);
	return done;
}
