/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * madvise(), mprotect() and mlock() on diverted blocks, with the meaning that they have on
 * anonymous memory.
 *
 * A share or a fork would map a block anew and undo them, so the block is ceded first. Discarding
 * pages maps them anew too, so what the program has set is noted for each page, and set again.
 *
 * Under --merge it is merging that maps a block anew, so ceding ends that. A block of which nothing
 * has been merged by then is plain anonymous memory, and the kernel does all that is asked.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "preload/preload.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif
#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

#define PROT_USUAL (PROT_READ | PROT_WRITE)
/* A larger MAP_NORESERVE mapping is taken for mere addresses. glibc's heaps are no larger. */
#define RESERVATION ((size_t)64 << 20)
/* Discarding merged pages takes mappings. After this many times, zeros are written instead. */
#define CUTS_MAX 256

/* Zero is a page as malloc() gives it. */
enum trait {
	PROTECTION = PROT_READ | PROT_WRITE | PROT_EXEC, /* those that differ from PROT_USUAL */
	NO_FORK = 1 << 3,
	NO_DUMP = 1 << 4,
	WIPE = 1 << 5,
};

/* The whole pages that a call is about. Empty if the kernel is going to refuse it. */
struct range {
	char *from, *to;
};

static bool any_wiped;

static struct range pages_of(const void *at, size_t size)
{
	uintptr_t from = (uintptr_t)at, to = cw_round_up(from + size, CW_PAGE);

	if (from % CW_PAGE || size > PTRDIFF_MAX || to < from)
		to = from;
	return (struct range){ (char *)from, (char *)to };
}

static struct range pages_around(const void *at, size_t size)
{
	size_t skew = (uintptr_t)at % CW_PAGE;

	return pages_of((const char *)at - skew, size > PTRDIFF_MAX ? size : size + skew);
}

/* Step *@part on to the next block's share of @range. Start with it zeroed. */
static struct cw_block *next_block(struct range range, struct range *part)
{
	*part = (struct range){ part->to ? part->to : range.from, range.to };
	return cw_table_overlap(&part->from, &part->to);
}

static int fail(int error)
{
	errno = error;
	return -1;
}

static bool is_plain(const struct cw_block *block)
{
	return block->anonymous && !cw_load(&block->merged);
}

/* Once it is ceded this takes no lock, so a signal handler can go on changing protections. */
static bool cede(struct cw_block *block)
{
	uint8_t *none = NULL;
	void *traits;

	if (cw_acquire(&block->traits))
		return true;
	if (!block->anonymous && cow_cede(block->buf))
		return false;
	if (!cw_swap(&block->ceded, true))
		cw_count(CW_CEDED, block->size);
	/* Whoever takes it later sees that it is ceded, and merges nothing. */
	cw_block_await(block);
	if (is_plain(block))
		return true;
	traits = mmap(NULL, block->capacity / CW_PAGE, PROT_USUAL, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		      0);
	if (traits != MAP_FAILED && !cw_cas(&block->traits, &none, traits))
		munmap(traits, block->capacity / CW_PAGE);
	return traits != MAP_FAILED;
}

static int cede_all(struct range range)
{
	struct range part = { 0 };

	for (struct cw_block *block; (block = next_block(range, &part));)
		if (!cede(block))
			return fail(ENOMEM);
	return 0;
}

static uint8_t *trait_at(const struct cw_block *block, const char *page)
{
	return &block->traits[(page - block->start) / CW_PAGE];
}

static void note(struct range range, uint8_t mask, uint8_t value)
{
	struct range part = { 0 };

	for (const struct cw_block *block; (block = next_block(range, &part));)
		for (char *page = part.from; page < part.to && block->traits; page += CW_PAGE)
			*trait_at(block, page) = (*trait_at(block, page) & ~mask) | value;
}

/* The end of the pages from @from on that have the same traits. */
static char *alike_until(const struct cw_block *block, char *from, const char *limit)
{
	uint8_t traits = *trait_at(block, from);

	while (from < limit && *trait_at(block, from) == traits)
		from += CW_PAGE;
	return from;
}

static void replace_merged(struct cw_block *block, char *at, size_t size)
{
	if (cw_add(&block->cuts, 1) > CUTS_MAX ||
	    mmap(at, size, PROT_USUAL, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
		    MAP_FAILED)
		memset(at, 0, size);
}

/* Unless it @may_wait for a fork, as libcowshm does, it only writes zeros. */
static int discard_alike(struct cw_block *block, char *at, size_t size, bool may_wait)
{
	uint8_t traits = *trait_at(block, at);
	int err = 0;

	if (traits & PROTECTION && cw_next.mprotect(at, size, PROT_USUAL))
		return -1;
	if (block->anonymous)
		replace_merged(block, at, size);
	else if (may_wait)
		err = cow_discard(block->buf, at - block->start, size);
	else
		memset(at, 0, size);
	if ((traits & PROTECTION &&
	     cw_next.mprotect(at, size, (traits & PROTECTION) ^ PROT_USUAL)) ||
	    (traits & NO_FORK && cw_next.madvise(at, size, MADV_DONTFORK)) ||
	    (traits & NO_DUMP && cw_next.madvise(at, size, MADV_DONTDUMP)))
		return -1;
	return err ? fail(-err) : 0;
}

static int zero(struct cw_block *block, struct range part)
{
	bool entered = cw_section_enter();
	int result = entered && !cede(block) ? fail(ENOMEM) : 0, error;

	if (!result && !cw_acquire(&block->traits)) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it is in a block. */
		memset(part.from, 0, part.to - part.from);
		return 0;
	}
	for (char *from = part.from, *to; !result && from < part.to; from = to) {
		to = alike_until(block, from, part.to);
		result = discard_alike(block, from, to - from, entered);
	}
	error = errno;
	if (entered)
		cw_section_leave();
	return result ? fail(error) : 0;
}

static int discard(struct cw_block *block, struct range part, int advice)
{
	size_t size = part.to - part.from;
	/* All that this does on Linux is to tell. msync() would be a cancellation point. */
	bool locked = syscall(SYS_msync, part.from, size, MS_INVALIDATE) && errno == EBUSY;

	if (locked && advice != MADV_DONTNEED_LOCKED)
		return fail(EINVAL);
	if (zero(block, part))
		return -1;
	if (advice == MADV_GUARD_INSTALL)
		return !cede(block) ? fail(ENOMEM) : cw_next.madvise(part.from, size, advice);
	return locked ? cw_next.mlock2(part.from, size, MLOCK_ONFAULT) : 0;
}

void cw_pages_abandon(struct cw_block *block, char *from, char *to)
{
	if (block->anonymous)
		cw_next.madvise(from, to - from, MADV_DONTNEED);
	else if (block->ceded || (block->ceded = !cow_cede(block->buf)))
		cow_discard(block->buf, from - block->start, to - from);
}

static void wipe(struct cw_block *block)
{
	char *end = block->start + block->capacity;

	for (char *from = block->start, *to; block->traits && from < end; from = to) {
		to = alike_until(block, from, end);
		/* Fill the hole, or later mappings in it would be taken for the block. */
		if (*trait_at(block, from) & NO_FORK)
			(void)mmap(from, to - from, PROT_NONE,
				   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
		else if (*trait_at(block, from) & WIPE)
			discard_alike(block, from, to - from, true);
	}
}

void cw_pages_in_child(void)
{
	if (any_wiped)
		cw_table_each(wipe);
}

static int set_trait(struct cw_block *block, struct range part, int advice, uint8_t trait)
{
	if (!cede(block))
		return fail(ENOMEM);
	/* The kernel wipes only anonymous memory. */
	if (trait != WIPE && cw_next.madvise(part.from, part.to - part.from, advice))
		return -1;
	if (trait != NO_DUMP)
		cw_store(&any_wiped, true);
	note(part, trait, trait);
	return 0;
}

/* Whether the advice is for the kernel alone, the block being anonymous. */
static bool goes_through(struct cw_block *block, int advice)
{
	switch (advice) {
	case MADV_HUGEPAGE:
		return true;
	case MADV_GUARD_INSTALL:
	case MADV_DONTFORK:
	case MADV_DONTDUMP:
	case MADV_WIPEONFORK:
		cede(block);
		break;
	default:
		break;
	}
	return is_plain(block);
}

static int advise(struct cw_block *block, struct range part, int advice)
{
	/* NumPy leaves out the first page. A mapping that is cut in two could not be resized. */
	if (block->anonymous && advice == MADV_HUGEPAGE &&
	    (size_t)(part.to - part.from) + 2 * CW_PAGE >= block->size)
		part = (struct range){ block->start, block->start + block->capacity };
	if (block->anonymous && goes_through(block, advice))
		return cw_next.madvise(part.from, part.to - part.from, advice);
	switch (advice) {
	case MADV_DONTNEED:
	case MADV_DONTNEED_LOCKED:
	case MADV_FREE:
	case MADV_GUARD_INSTALL:
		return discard(block, part, advice);
	case MADV_DONTFORK:
		return set_trait(block, part, advice, NO_FORK);
	case MADV_DONTDUMP:
		return set_trait(block, part, advice, NO_DUMP);
	case MADV_WIPEONFORK:
		return set_trait(block, part, advice, WIPE);
	case MADV_DOFORK:
		note(part, NO_FORK, 0);
		break;
	case MADV_DODUMP:
		note(part, NO_DUMP, 0);
		break;
	case MADV_KEEPONFORK:
		note(part, WIPE, 0);
		break;
	case MADV_REMOVE:
		return fail(EINVAL);
	case MADV_HUGEPAGE:
		/* Not passed on: that could cut the mapping in the middle of a huge page. */
		if (part.from - block->start < part.to - part.from && cw_section_enter()) {
			cw_block_hint(block, part.to);
			cw_section_leave();
		}
		return 0;
	default:
		break;
	}
	return cw_next.madvise(part.from, part.to - part.from, advice);
}

CW_INTERPOSE int madvise(void *at, size_t size, int advice)
{
	const struct cw_next *next = cw_after();
	struct range range = pages_of(at, size), part = { 0 };
	struct cw_block *block = next_block(range, &part);
	char *done = range.from;

	if (!block)
		return next->madvise(at, size, advice);
	for (; block; done = part.to, block = next_block(range, &part))
		if ((done < part.from && next->madvise(done, part.from - done, advice)) ||
		    advise(block, part, advice))
			return -1;
	return done < range.to ? next->madvise(done, range.to - done, advice) : 0;
}

CW_INTERPOSE int mprotect(void *at, size_t size, int protection)
{
	struct range range = pages_of(at, size);

	if ((protection != PROT_USUAL && cede_all(range)) ||
	    cw_after()->mprotect(at, size, protection))
		return -1;
	note(range, PROTECTION, (protection ^ PROT_USUAL) & PROTECTION);
	return 0;
}

/* Locking has made the pages private, which leaves the shared ones beneath them unused. */
static int tidy_all(struct range range, int result)
{
	struct range part = { 0 };

	for (const struct cw_block *block; !result && (block = next_block(range, &part));) {
		if (cw_section_enter()) {
			cow_tidy(block->buf);
			cw_section_leave();
		}
	}
	return result;
}

CW_INTERPOSE int mlock(const void *at, size_t size)
{
	struct range range = pages_around(at, size);

	return cede_all(range) ? -1 : tidy_all(range, cw_after()->mlock(at, size));
}

CW_INTERPOSE int mlock2(const void *at, size_t size, unsigned flags)
{
	struct range range = pages_around(at, size);

	return cede_all(range) ? -1 : tidy_all(range, cw_after()->mlock2(at, size, flags));
}

/* One mapping, from its first and its last line in smaps. */
static int lock_mapping(const char *heading, const char *vm_flags, unsigned flags)
{
	struct range range, part = { 0 };
	unsigned major, minor;
	uintmax_t inode;
	size_t size;
	char mode[5];

	if (sscanf(heading, "%p-%p %4s %*x %x:%x %ju", (void **)&range.from, (void **)&range.to,
		   mode, &major, &minor, &inode) != 6 ||
	    mode[0] != 'r')
		return 0;
	size = range.to - range.from;
	if (!next_block(range, &part)) {
		if (mode[3] == 's' && cw_is_region_file(makedev(major, minor), inode))
			return 0;
		if (size > RESERVATION && strstr(vm_flags, " nr "))
			flags |= MLOCK_ONFAULT;
	}
	/* As in mlockall(), a mapping that has gone, is special or will not fill is no error. */
	if (!mlock2(range.from, size, flags) || strstr(heading, "[v"))
		return 0;
	return msync(range.from, size, MS_INVALIDATE) ? 0 : fail(ENOMEM);
}

/* MCL_CURRENT, but without filling the region's window, or the table that libcowshm has for it. */
static int lock_current(FILE *smaps, unsigned flags)
{
	char *line = NULL, heading[128] = "";
	size_t size = 0;
	int result = 0;

	while (!result && getline(&line, &size, smaps) > 0) {
		if (!strncmp(line, "VmFlags:", strlen("VmFlags:")))
			result = lock_mapping(heading, line, flags);
		else if (line[strspn(line, "0123456789abcdef")] == '-')
			snprintf(heading, sizeof(heading), "%.*s", (int)sizeof(heading) - 1, line);
	}
	free(line);
	return result;
}

static int lock_all(int flags)
{
	FILE *smaps;
	int result;

	if (!(flags & MCL_CURRENT) || flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) ||
	    !cw_region_is_open())
		return cw_after()->mlockall(flags);
	smaps = fopen("/proc/thread-self/smaps", "re");
	if (!smaps)
		return fail(ENOMEM);
	result = flags & MCL_FUTURE ? cw_next.mlockall(flags & ~MCL_CURRENT) : 0;
	if (!result && (result = lock_current(smaps, flags & MCL_ONFAULT ? MLOCK_ONFAULT : 0)))
		munlockall();
	fclose(smaps);
	return result;
}

/* A program that locks all its memory wants no faults later, so nothing is diverted after it. */
CW_INTERPOSE int mlockall(int flags)
{
	size_t min_size = cw_swap(&cw_min_size, SIZE_MAX);
	int result;

	if (cw_section_enter()) {
		cw_warm_cool();
		cw_section_leave();
	}
	result = lock_all(flags);
	if (result)
		cw_store(&cw_min_size, min_size);
	else
		cw_store(&cw_all_locked, true);
	return result;
}

/* pthread_join() waits on a futex in the stack, which would be lost if it were mapped anew. */
CW_INTERPOSE int pthread_attr_setstack(pthread_attr_t *attributes, void *at, size_t size)
{
	if (cede_all(pages_around(at, size)))
		return ENOMEM;
	return cw_after()->pthread_attr_setstack(attributes, at, size);
}
