/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/error.h"
#include "os/limits.h"
#include "os/testing.h"
#include "os/wait.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* By default a read fault maps this much of a file. */
#define FAULT_AROUND ((size_t)64 << 10)
/* A host that has no huge page to give now is slow to say so: do not ask again for a while. */
#define HUGE_BACKOFF_NS UINT64_C(1000000000)
static uint64_t huge_retry_at;
static bool commit_by_writing, cannot_set_aside;

static int mapping_failed(size_t size)
{
	uint64_t space = cw_os_rlimit(RLIMIT_AS);

	if (errno == ENODEV)
		return cw_fail(ENODEV, "its file system cannot map files shared: use another, such "
				       "as /dev/shm");
	if (errno != ENOMEM)
		return cw_fail_errno("map %zu bytes", size);
	if (space != RLIM_INFINITY)
		return cw_fail(ENOMEM, "map %zu bytes: over RLIMIT_AS (%" PRIu64 " bytes)", size,
			       space);
	return cw_fail(ENOMEM,
		       "map %zu bytes: out of memory, or over vm.max_map_count (%" PRIu64 ")", size,
		       cw_os_mapping_limit());
}

static void *map(void *at, int fd, uint64_t offset, size_t size, enum cw_map_mode mode)
{
	bool shared = mode == CW_MAP_SHARED || mode == CW_MAP_READ_ONLY;
	bool read_only = mode == CW_MAP_READ_ONLY || mode == CW_MAP_PRIVATE_READ_ONLY;
	int flags = (shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE) | (at ? MAP_FIXED : 0);

	if (cw_fault(ENOMEM))
		return MAP_FAILED;
	if (mode == CW_MAP_ANONYMOUS)
		return mmap(at, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
	return mmap(at, size, PROT_READ | (read_only ? 0 : PROT_WRITE), flags, fd, offset);
}

int cw_os_map_at(void *at, int fd, uint64_t offset, size_t size, enum cw_map_mode mode)
{
	return map(at, fd, offset, size, mode) == MAP_FAILED ? mapping_failed(size) : 0;
}

int cw_os_map(int fd, uint64_t offset, size_t size, enum cw_map_mode mode, char **out)
{
	char *room, *at;
	int err;

	if (size < CW_HUGE) {
		at = map(NULL, fd, offset, size, mode);
		if (at == MAP_FAILED)
			return mapping_failed(size);
		*out = at;
		return 0;
	}
	size = cw_round_up(size, CW_PAGE);
	room = mmap(NULL, size + CW_HUGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (room == MAP_FAILED)
		return mapping_failed(size);
	at = room + (offset - (uintptr_t)room) % CW_HUGE;
	err = cw_os_map_at(at, fd, offset, size, mode);
	if (err) {
		munmap(room, size + CW_HUGE);
		return err;
	}
	if (at > room)
		munmap(room, at - room);
	munmap(at + size, room + CW_HUGE - at);
	*out = at;
	return 0;
}

int cw_os_move(void *from, size_t size, void *to)
{
	if (cw_fault(ENOMEM) ||
	    mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED)
		return mapping_failed(size);
	return 0;
}

char *cw_os_set_aside(char *at, size_t size)
{
	char *aside;

	/* At the same place within 2 MiB, whole page tables move. */
	if (cw_load(&cannot_set_aside) ||
	    cw_os_map(-1, (uintptr_t)at, size, CW_MAP_ANONYMOUS, &aside))
		return NULL;
	/* A failure may have unmapped the room, which may be another thread's by now: leave it. */
	if (mremap(at, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, aside) ==
	    MAP_FAILED) {
		/* Before Linux 5.13 every try would fail, and leave one. */
		if (errno == EINVAL)
			cw_store(&cannot_set_aside, true);
		return NULL;
	}
	cw_os_advise(aside, size, CW_ADVISE_NO_DUMP);
	return aside;
}

void cw_os_revoke(void *at, size_t size)
{
	if (mmap(at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		munmap(at, size);
}

void cw_os_unmap(void *at, size_t size)
{
	munmap(at, size);
}

int cw_os_protect(void *at, size_t size, bool writable)
{
	if (cw_fault(ENOMEM) || mprotect(at, size, PROT_READ | (writable ? PROT_WRITE : 0)))
		return mapping_failed(size);
	return 0;
}

/*
 * MADV_POPULATE_WRITE or MADV_POPULATE_READ before Linux 5.14. Futex calls fault a page in as well,
 * and give an error where a store would give a signal. The one that writes is an atomic "or 0", so
 * it loses no other thread's write.
 */
static bool fault_in(char *at, size_t size, bool writing)
{
	const int operation = FUTEX_PRIVATE_FLAG | (writing ? FUTEX_WAKE_OP : FUTEX_CMP_REQUEUE);
	const int change = FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 2047);
	uint32_t unused = 0;

	for (char *page = at; page < at + size; page += CW_PAGE)
		if (syscall(SYS_futex, writing ? (void *)&unused : page, operation, 0, 0L,
			    writing ? page : (void *)&unused, change) < 0 &&
		    errno != EAGAIN)
			return false;
	return true;
}

int cw_os_advise(void *at, size_t size, enum cw_advice advice)
{
	static const int advices[] = { MADV_DONTFORK,	    MADV_DONTDUMP,	MADV_DONTNEED,
				       MADV_POPULATE_WRITE, MADV_POPULATE_READ, MADV_RANDOM };

	/* Not madvise(), which under the preload means what it does on anonymous memory. */
	if (!syscall(SYS_madvise, at, size, advices[advice]))
		return 0;
	if (errno == EINVAL && (advice == CW_ADVISE_PRIVATE || advice == CW_ADVISE_READ) &&
	    fault_in(at, size, advice == CW_ADVISE_PRIVATE))
		return 0;
	return cw_fail_errno("madvise %zu bytes", size);
}

/* Quicker than MADV_POPULATE_READ, which takes the same faults and then visits every page. */
void cw_os_populate(const char *at, size_t size)
{
	for (size_t done = 0; done < size;
	     done += FAULT_AROUND - (uintptr_t)(at + done) % FAULT_AROUND)
		(void)*(const volatile char *)(at + done);
}

bool cw_os_filled(const char *at, size_t pages)
{
	unsigned char present[512];
	size_t missing = 0;

	for (size_t done = 0, step; done < pages && missing <= pages / 8; done += step) {
		step = MIN(pages - done, sizeof(present));
		if (mincore((void *)(at + done * CW_PAGE), step * CW_PAGE, present))
			return false;
		for (size_t i = 0; i < step; i++)
			missing += !(present[i] & 1);
	}
	return missing <= pages / 8;
}

int cw_os_reserve(int fd, uint64_t offset, uint64_t size)
{
	/* In steps, because a signal undoes all that the interrupted call has done. */
	for (uint64_t done = 0; done < size;) {
		uint64_t step = MIN(size - done, CW_HUGE);

		if (!cw_fault(ENOSPC) && !fallocate(fd, 0, offset + done, step))
			done += step;
		else if (errno == ENOSPC)
			return cw_fail(ENOSPC, "its file system is full");
		else if (errno != EINTR)
			return cw_fail_errno("take %" PRIu64 " bytes of memory", size);
	}
	return 0;
}

static int write_out(int fd, uint64_t offset, uint64_t size)
{
	char *at = NULL;
	int err = cw_os_map(fd, cw_round_down(offset, CW_PAGE), size += offset % CW_PAGE,
			    CW_MAP_SHARED, &at);

	if (err)
		return err;
	if (!cw_os_advise(at, size, CW_ADVISE_PRIVATE) && !msync(at, size, MS_SYNC))
		err = 0;
	else if (errno == EFAULT || errno == ENOSPC)
		err = cw_fail(ENOSPC, "its file system is full");
	else
		err = cw_fail_errno("write out %" PRIu64 " bytes", size);
	cw_os_unmap(at, size);
	return err;
}

int cw_os_commit(int fd, uint64_t offset, uint64_t size)
{
	int err = cw_os_reserve(fd, offset, size);

	if (size && (err == -EOPNOTSUPP || (!err && cw_load(&commit_by_writing))))
		err = write_out(fd, offset, size);
	return err;
}

void cw_os_commit_by_writing(void)
{
	cw_store(&commit_by_writing, true);
}

static bool collapse(char *at)
{
	for (int tries = 0; tries < 3; tries++) {
		if (!madvise(at, CW_HUGE, MADV_COLLAPSE))
			return true;
		if (errno != EAGAIN)
			break;
	}
	if (errno != EAGAIN && errno != EINTR) {
		cw_log("no huge pages for now: %m");
		cw_store(&huge_retry_at, cw_os_now_ns() + HUGE_BACKOFF_NS);
	}
	return false;
}

int cw_os_commit_huge(int fd, uint64_t offset, uint64_t size, char *at)
{
	/*
	 * With larger pages a huge one has 32 or 512 MiB, and a call that covers none would succeed
	 * and back nothing.
	 */
	bool allowed = CW_PAGE == CW_PAGE_MIN && cw_os_allowed(CW_FEATURE_HUGE);
	int err = 0;

	for (uint64_t done = 0; done < size && !err; done += CW_HUGE) {
		/* Collapsing needs one page to start from, and fills in the rest. */
		if (allowed && cw_os_now_ns() >= cw_load(&huge_retry_at)) {
			err = cw_os_commit(fd, offset + done, CW_PAGE);
			if (err || collapse(at + done))
				continue;
		}
		err = cw_os_commit(fd, offset + done, CW_HUGE);
	}
	return err;
}

int cw_os_punch(int fd, uint64_t offset, uint64_t size)
{
	if (!cw_os_allowed(CW_FEATURE_PUNCH))
		return -EOPNOTSUPP;
	if (TEMP_FAILURE_RETRY(
		    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size)))
		return cw_minus_errno();
	return 0;
}

void *cw_os_calloc(size_t count, size_t size)
{
	void *memory = cw_fault(ENOMEM) ? NULL : calloc(MAX(count, 1), MAX(size, 1));

	if (!memory)
		cw_set_error("allocate %zu x %zu bytes of private memory: out of memory", count,
			     size);
	return memory;
}

void *cw_os_malloc(size_t size)
{
	void *memory = cw_fault(ENOMEM) ? NULL : malloc(MAX(size, 1));

	if (!memory)
		cw_set_error("allocate %zu bytes of private memory: out of memory", size);
	return memory;
}

int cw_os_aligned(size_t size, size_t alignment, char **out)
{
	void *memory;

	if (cw_fault(ENOMEM) || posix_memalign(&memory, alignment, MAX(size, 1))) {
		errno = ENOMEM;
		return mapping_failed(size);
	}
	*out = memory;
	return 0;
}
