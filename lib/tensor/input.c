/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reading a file. It is never mapped, so one that shrinks meanwhile is an error and no SIGBUS. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "tensor/zip.h"

int cw_input_open(const char *path, struct cw_input *out)
{
	int error = 0;

	out->member = NULL;
	out->fd = cw_os_open(AT_FDCWD, path, O_RDONLY);
	if (out->fd < 0) {
		errno = -out->fd;
		return cw_fail_errno("cannot open it");
	}
	if (fstat(out->fd, &out->status))
		error = cw_fail_errno("cannot examine it");
	else if (!S_ISREG(out->status.st_mode))
		error = cw_fail(EBADMSG, "it is not a regular file");
	if (error)
		close(out->fd);
	return error;
}

int cw_input_read(const struct cw_input *input, uint64_t at, void *to, size_t size)
{
	if (input->member)
		return cw_unzip_read(input->member, at, to, size);
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(input->fd, (char *)to + done, size - done, at + done));

		if (got < 0)
			return cw_fail_errno("cannot read it");
		if (!got)
			return cw_fail(EBADMSG, "truncated: it ends before byte %" PRIu64,
				       at + size);
		done += got;
	}
	return 0;
}

bool cw_same_version(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
	       a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

int cw_input_unchanged(const struct cw_input *input, const struct stat *status)
{
	struct stat now;

	if (fstat(input->fd, &now))
		return cw_fail_errno("cannot examine it");
	if (!cw_same_version(&now, status))
		return cw_fail(EBADMSG, "it changed while it was being read");
	return 0;
}

int cw_input_need_size(const struct cw_input *input, uint64_t size)
{
	uint64_t actual = input->status.st_size;

	if (actual < size)
		return cw_fail(EBADMSG,
			       "truncated: it has %" PRIu64 " bytes, and its header needs %" PRIu64,
			       actual, size);
	return 0;
}
