/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writing a file by rename. Where the file system allows, it has no name at all until it is whole,
 * so that even a kill leaves nothing behind.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "tensor/io.h"

static int create_beside(struct cw_output *output)
{
	char *slash = strrchr(output->path, '/'), *base;
	int folder = slash ? slash + 1 - output->path : 0;
	uint64_t unique;

	if (getrandom(&unique, sizeof(unique), 0) < 0)
		return cw_fail_errno("cannot name a temporary file");
	if (asprintf(&output->temporary, "%.*s.cowshm-%016" PRIx64, folder, output->path, unique) <
	    0) {
		output->temporary = NULL;
		return cw_fail(ENOMEM, "out of memory");
	}
	/* Cut after the dot, the name is that of the folder. */
	base = output->temporary + folder;
	base[1] = '\0';
	output->fd = open(output->temporary, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
	base[1] = 'c';
	if (output->fd >= 0)
		return 0;
	output->fd = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
	output->named = output->fd >= 0;
	return output->named ? 0 : cw_fail_errno("cannot create a file in its folder");
}

int cw_output_open(const char *path, struct cw_output *out)
{
	struct stat old;
	bool exists = !stat(path, &old);
	int error;

	*out = (struct cw_output){ .fd = -1 };
	/* It may be a file that the shell appends to, or a socket, which cannot be opened again. */
	if (!strcmp(path, "/dev/stdout")) {
		out->fd = cw_os_dup(STDOUT_FILENO);
		return MIN(out->fd, 0);
	}
	if (exists ? !S_ISREG(old.st_mode) : errno != ENOENT || !*path) {
		out->fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
		return out->fd < 0 ? cw_fail_errno("cannot open it") : 0;
	}
	/* Replace the file that a link leads to, not the link. */
	out->path = exists ? realpath(path, NULL) : strdup(path);
	if (!out->path)
		return cw_fail_errno("cannot resolve it");
	error = create_beside(out);
	if (!error && exists && fchmod(out->fd, old.st_mode & 0777) && errno != EPERM)
		return cw_fail_errno("cannot keep its permissions");
	return error;
}

int cw_output_write(struct cw_output *output, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = TEMP_FAILURE_RETRY(
			write(output->fd, (const char *)bytes + done, size - done));

		if (put < 0)
			return cw_fail_errno("cannot write it");
		done += put;
	}
	return 0;
}

struct writing {
	struct cw_output *output;
	const char *data;
	struct cw_job *job;
};

static int write_data(const struct writing *writing, const char *bytes, size_t size)
{
	int error = 0;

	for (size_t done = 0; done < size && !error; done += CW_CHUNK) {
		size_t part = MIN(size - done, CW_CHUNK);

		error = cw_output_write(writing->output, bytes + done, part);
		if (!error)
			error = cw_job_advance(writing->job, part);
	}
	return error;
}

static int write_piece(const struct cow_layout *piece, const struct cow_layout *dense,
		       void *staging, void *arg)
{
	const struct writing *writing = arg;
	int error = cw_layout_copy(staging, dense, writing->data, piece, 1);

	return error ? error : write_data(writing, staging, cw_layout_bytes(dense));
}

int cw_output_write_tensor(struct cw_output *output, const void *data,
			   const struct cow_layout *layout, struct cw_job *job)
{
	struct writing writing = { output, data, job };

	if (cow_layout_is_contiguous(layout))
		return write_data(&writing, writing.data + layout->offset, cw_layout_bytes(layout));
	return cw_for_each_piece(layout, write_piece, &writing);
}

int cw_output_finish(struct cw_output *output)
{
	int fd = output->fd;
	char self[48];

	if (output->temporary && fsync(fd))
		return cw_fail_errno("cannot sync it");
	if (output->temporary && !output->named) {
		snprintf(self, sizeof(self), "/proc/thread-self/fd/%d", fd);
		if (linkat(AT_FDCWD, self, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW))
			return cw_fail_errno("cannot link it into its folder");
		output->named = true;
	}
	output->fd = -1;
	return close(fd) ? cw_fail_errno("cannot write it") : 0;
}

int cw_output_commit(struct cw_output *output)
{
	if (output->named && rename(output->temporary, output->path))
		return cw_fail_errno("cannot rename it into place");
	output->named = false;
	return 0;
}

void cw_output_close(struct cw_output *output)
{
	if (output->fd >= 0)
		close(output->fd);
	if (output->named)
		unlink(output->temporary);
	free(output->temporary);
	free(output->path);
}
