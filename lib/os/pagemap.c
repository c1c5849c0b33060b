/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/pagemap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/bitmap.h"
#include "os/limits.h"
#include "os/memory.h"
#include "os/testing.h"

/* The PAGEMAP_SCAN interface of Linux 6.7, which older headers lack. */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, ranges, capacity, max_pages;
	uint64_t inverted, all_of, any_of, reported;
};

struct scan_range {
	uint64_t start, end, categories;
};

#define SCAN_IOCTL _IOWR('f', 16, struct scan_request)
#define SCAN_FILE (1 << 2)
#define SCAN_PRESENT (1 << 3)
#define SCAN_SWAPPED (1 << 4)

#define ENTRY_EXCLUSIVE (UINT64_C(1) << 56)
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

static bool by_scan(int fd, uintptr_t at, size_t pages, uint64_t *bitmap)
{
	struct scan_range ranges[256] = { 0 };
	struct scan_request request = {
		.size = sizeof(request),
		.start = at,
		.end = at + pages * CW_PAGE,
		.ranges = (uintptr_t)ranges,
		.capacity = CW_COUNT(ranges),
		.inverted = SCAN_FILE,
		.all_of = SCAN_FILE,
		.any_of = SCAN_PRESENT | SCAN_SWAPPED,
		.reported = SCAN_PRESENT,
	};

	for (; request.start < request.end; request.start = request.walk_end) {
		int count = ioctl(fd, SCAN_IOCTL, &request);

		if (count < 0 || request.walk_end <= request.start)
			return false;
		for (int i = 0; i < count; i++)
			cw_bits_fill(bitmap, (ranges[i].start - at) / CW_PAGE,
				     (ranges[i].end - at) / CW_PAGE, true);
	}
	return true;
}

static bool by_reading(int fd, uintptr_t at, size_t pages, uint64_t *bitmap)
{
	uint64_t entries[1024];

	for (size_t done = 0; done < pages; done += CW_COUNT(entries)) {
		size_t count = MIN(pages - done, CW_COUNT(entries));
		ssize_t size = count * sizeof(*entries);

		if (pread(fd, entries, size, (at / CW_PAGE + done) * sizeof(*entries)) != size)
			return false;
		for (size_t i = 0; i < count; i++)
			if (entries[i] & (ENTRY_PRESENT | ENTRY_SWAPPED) &&
			    !(entries[i] & ENTRY_FILE))
				cw_bits_fill(bitmap, done + i, done + i + 1, true);
	}
	return true;
}

static uint64_t entry_of(int fd, const char *page)
{
	uint64_t entry = 0;
	off_t at = (off_t)((uintptr_t)page / CW_PAGE * sizeof(entry));

	return pread(fd, &entry, sizeof(entry), at) == sizeof(entry) ? entry : 0;
}

/* What pagemap has been seen to get right. A sandbox's kernel may have the file, and make it up. */
enum truth {
	PROBED = 1 << 0,
	SCAN_IS_TRUE = 1 << 1,
	ENTRIES_ARE_TRUE = 1 << 2,
	SHARING_IS_TRUE = 1 << 3,
};

#define PROBE_SIZE (2 * CW_PAGE)

/* Both map one file. The first page is left to both, and the second becomes private. */
static unsigned try_out(int fd, char *private, char *shared)
{
	uint64_t scanned = 0, read = 0;
	unsigned truths = PROBED;

	cw_os_populate(shared, CW_PAGE);
	cw_os_populate(private, CW_PAGE);
	*(volatile char *)(private + CW_PAGE) = 1;
	if (by_scan(fd, (uintptr_t) private, 2, &scanned) && scanned == 2)
		truths |= SCAN_IS_TRUE;
	if (by_reading(fd, (uintptr_t) private, 2, &read) && read & 2)
		truths |= ENTRIES_ARE_TRUE;
	if (!(entry_of(fd, shared) & ENTRY_EXCLUSIVE))
		truths |= SHARING_IS_TRUE;
	return truths;
}

/* 0 if there was no descriptor or memory to probe with; the next call tries again. */
static unsigned truths_of(int fd)
{
	static unsigned known;
	unsigned truths = cw_load(&known);
	char *private, *shared;
	int file;

	if (truths || fd < 0 || cw_os_rlimit(RLIMIT_FSIZE) < PROBE_SIZE ||
	    (file = memfd_create("cowshm-probe", MFD_CLOEXEC)) < 0)
		return truths;
	private = mmap(NULL, PROBE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
	shared = mmap(NULL, PROBE_SIZE, PROT_READ, MAP_SHARED, file, 0);
	if (private != MAP_FAILED && shared != MAP_FAILED && !ftruncate(file, PROBE_SIZE))
		cw_store(&known, truths = try_out(fd, private, shared));
	if (private != MAP_FAILED)
		munmap(private, PROBE_SIZE);
	if (shared != MAP_FAILED)
		munmap(shared, PROBE_SIZE);
	close(file);
	return truths;
}

static bool may_scan(int fd)
{
	return fd >= 0 && cw_os_allowed(CW_FEATURE_SCAN) && truths_of(fd) & SCAN_IS_TRUE;
}

static bool may_read(int fd)
{
	return fd >= 0 && cw_os_allowed(CW_FEATURE_PAGEMAP) && truths_of(fd) & ENTRIES_ARE_TRUE;
}

bool cw_os_private_pages(const char *at, size_t pages, uint64_t *bitmap)
{
	/* Opened each time: after a fork, a kept descriptor would describe the parent. */
	int fd = cw_fault(EMFILE) ? -1 : open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	bool exact = may_scan(fd) && by_scan(fd, (uintptr_t)at, pages, bitmap);

	if (!exact && (!may_read(fd) || !by_reading(fd, (uintptr_t)at, pages, bitmap)))
		cw_bits_fill(bitmap, 0, pages, true);
	if (fd >= 0)
		close(fd);
	return exact;
}

const char *cw_os_private_pages_method(void)
{
	int fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	const char *method = may_scan(fd) ? "scan" : may_read(fd) ? "pagemap" : "compare";

	if (fd >= 0)
		close(fd);
	return method;
}

void cw_os_keep_mapped(char *page)
{
	/* By system call, because the sanitizers replace mlock() with nothing. */
	if (syscall(SYS_mlock, page, CW_PAGE))
		cw_os_advise(page, CW_PAGE, CW_ADVISE_READ);
}

void cw_os_unkeep(char *page)
{
	syscall(SYS_munlock, page, CW_PAGE);
	cw_os_advise(page, CW_PAGE, CW_ADVISE_DROP);
}

int cw_os_mapped_twice(char *page)
{
	int fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	unsigned truths = truths_of(fd);
	uint64_t entry;

	if (fd < 0)
		return -1;
	cw_os_keep_mapped(page);
	entry = truths && !(truths & SHARING_IS_TRUE) ? 0 : entry_of(fd, page);
	close(fd);
	return entry & ENTRY_PRESENT ? !(entry & ENTRY_EXCLUSIVE) : -1;
}
