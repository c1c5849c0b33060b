/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/pagemap.h"

#include <fcntl.h>
#include <sys/ioctl.h>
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

		if (count < 0)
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

bool cw_os_private_pages(const char *at, size_t pages, uint64_t *bitmap)
{
	/* Opened each time: after a fork, a kept descriptor would describe the parent. */
	int fd = cw_fault(EMFILE) ? -1 : open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	bool exact = fd >= 0 && cw_os_allowed(CW_FEATURE_SCAN) &&
		     by_scan(fd, (uintptr_t)at, pages, bitmap);

	if (!exact && (fd < 0 || !cw_os_allowed(CW_FEATURE_PAGEMAP) ||
		       !by_reading(fd, (uintptr_t)at, pages, bitmap)))
		cw_bits_fill(bitmap, 0, pages, true);
	if (fd >= 0)
		close(fd);
	return exact;
}

const char *cw_os_private_pages_method(void)
{
	int fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	uintptr_t page = cw_round_down((uintptr_t)&fd, CW_PAGE);
	const char *method = "compare";
	uint64_t bit = 0;

	if (fd < 0)
		return method;
	if (cw_os_allowed(CW_FEATURE_SCAN) && by_scan(fd, page, 1, &bit))
		method = "scan";
	else if (cw_os_allowed(CW_FEATURE_PAGEMAP) && by_reading(fd, page, 1, &bit))
		method = "pagemap";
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
	uint64_t entry = 0;

	if (fd < 0)
		return -1;
	cw_os_keep_mapped(page);
	if (pread(fd, &entry, sizeof(entry), (uintptr_t)page / CW_PAGE * sizeof(entry)) < 0)
		entry = 0;
	close(fd);
	return entry & ENTRY_PRESENT ? !(entry & ENTRY_EXCLUSIVE) : -1;
}
