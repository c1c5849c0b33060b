/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Proofs that a file region's file system does what safety assumes, other than of its locks. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "os/file.h"
#include "os/limits.h"
#include "os/memory.h"
#include "region/internal.h"

#define SCRATCH_SIZE (16 * CW_PAGE)

int cw_probe_coherence(struct cw_region *r, int fd, const char *page)
{
	const size_t at = offsetof(struct cw_header, last_member);
	uint64_t mapped = cw_acquire(&r->header->last_member), read = 0;
	uint64_t mapped_too = cw_acquire((const uint64_t *)(page + at));

	if (TEMP_FAILURE_RETRY(pread(fd, &read, sizeof(read), at)) < 0)
		return cw_fail_errno("read its header");
	/* A count that moves shows another process's write, which is proof too. */
	if ((read == mapped && mapped_too == mapped) ||
	    cw_acquire(&r->header->last_member) != mapped)
		return 0;
	return cw_fail(ENOTSUP, "on its file system, mappings and reads of one file disagree: use "
				"another, such as /dev/shm");
}

/* An empty file with no name, on the file system of @fd. */
static int open_scratch(int fd)
{
	char path[PATH_MAX + 64], *end;
	struct statfs wanted, got;
	int scratch;

	if (!cw_os_path_of(fd, path, PATH_MAX) || !(end = strrchr(path, '/')))
		return -ENOENT;
	end[1] = '\0';
	scratch = cw_os_open(AT_FDCWD, path, O_RDWR | O_TMPFILE);
	if (scratch == -EOPNOTSUPP) {
		snprintf(end, 64, "/.cowshm-%d-%" PRIx64, gettid(), cw_os_now_ns());
		scratch = cw_os_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL);
		if (scratch >= 0)
			unlink(path);
	}
	if (scratch < 0)
		return scratch;
	if (!fstatfs(fd, &wanted) && !fstatfs(scratch, &got) && wanted.f_type == got.f_type &&
	    !memcmp(&wanted.f_fsid, &got.f_fsid, sizeof(got.f_fsid)))
		return scratch;
	close(scratch);
	return -EXDEV;
}

unsigned cw_probe_scratch(int fd)
{
	int scratch = cw_os_rlimit(RLIMIT_FSIZE) < SCRATCH_SIZE ? -EFBIG : open_scratch(fd);
	unsigned proofs = 0;
	struct stat status;
	char byte = 1;

	if (scratch < 0)
		return 0;
	if (!ftruncate(scratch, SCRATCH_SIZE) && !cw_os_reserve(scratch, 0, SCRATCH_SIZE) &&
	    !fstat(scratch, &status) && (size_t)status.st_blocks * 512 >= SCRATCH_SIZE)
		proofs |= CW_RESERVES;
	if (pwrite(scratch, &byte, 1, 0) == 1 && !cw_os_punch(scratch, 0, SCRATCH_SIZE) &&
	    pread(scratch, &byte, 1, 0) == 1 && !byte)
		proofs |= CW_PUNCHES;
	close(scratch);
	return proofs;
}

void cw_probe_space(struct cw_region *r, int fd)
{
	uint64_t recorded = cw_load(&r->header->proofs);

	if ((recorded & ~(uint64_t)CW_ALL_PROOFS) == r->route)
		r->proofs |= recorded & CW_ALL_PROOFS;
	if (r->proofs != CW_ALL_PROOFS)
		r->proofs |= cw_probe_scratch(fd);
	cw_store(&r->header->proofs, r->route | r->proofs);
	if (!(r->proofs & CW_RESERVES)) {
		cw_log("region '%s': fallocate is not proved to reserve, so fresh memory is "
		       "written",
		       r->name);
		cw_os_commit_by_writing();
	}
	if (!(r->proofs & CW_PUNCHES)) {
		cw_log("region '%s': cannot punch holes, so freed memory stays", r->name);
		r->cannot_punch = true;
	}
}
