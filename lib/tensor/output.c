/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writing a file by rename. Where the file system allows, it has no name at all until it is whole,
 * so that even a kill leaves nothing behind.
 *
 * A rename needs permission on the folder, while people protect and share the file. So the file's
 * own permission decides, as it does for cp: a protected file is refused in any folder, and a
 * writable one that cannot be renamed over is overwritten, once the new contents are whole.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "tensor/io.h"

#define ACL_ATTRIBUTE "system.posix_acl_access"
#define ACL_MAX 4096
/* As many as the kernel follows. */
#define LINKS_MAX 40

int cw_folder_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 - path : 0;
}

/* Replace the file that a link leads to, not the link. Unlike for realpath(), it need not exist. */
static int follow_links(const char *path, char **out)
{
	char target[PATH_MAX], *next;
	ssize_t size;

	*out = strdup(path);
	for (int links = 0; *out && (size = readlink(*out, target, sizeof(target))) > 0; links++) {
		if (links == LINKS_MAX)
			return cw_fail(ELOOP, "it is a loop of symbolic links");
		if (asprintf(&next, "%.*s%.*s", *target == '/' ? 0 : cw_folder_length(*out), *out,
			     (int)size, target) < 0)
			next = NULL;
		free(*out);
		*out = next;
	}
	return *out ? 0 : cw_fail(ENOMEM, "out of memory");
}

static int check_writable(const char *path)
{
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) && errno != ENOENT)
		return cw_fail_errno("it is write-protected");
	return 0;
}

bool cw_folder_forbids(int code)
{
	return code == EACCES || code == EPERM || code == EROFS || code == EBUSY || code == EXDEV;
}

/* Create the temporary file in the folder that is the first @length bytes of @folder. */
static int create_in(struct cw_output *output, const char *folder, int length, mode_t mode)
{
	const char *slash = length && folder[length - 1] != '/' ? "/" : "";
	uint64_t unique;
	char *base;

	if (getrandom(&unique, sizeof(unique), 0) < 0)
		return cw_fail_errno("cannot name a temporary file");
	free(output->temporary);
	if (asprintf(&output->temporary, "%.*s%s.cowshm-%016" PRIx64, length, folder, slash,
		     unique) < 0) {
		output->temporary = NULL;
		return cw_fail(ENOMEM, "out of memory");
	}
	/* Cut after the dot, the name is that of the folder. */
	base = output->temporary + cw_folder_length(output->temporary);
	base[1] = '\0';
	output->fd = open(output->temporary, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	base[1] = 'c';
	if (output->fd >= 0)
		return 0;
	output->fd = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
	output->named = output->fd >= 0;
	if (output->named)
		return 0;
	return cw_fail_errno("cannot create a file in %.*s", MAX(length, 1), length ? folder : ".");
}

/* Give the new file the old one's permissions, and its owner or at least its group if allowed. */
static int keep_permissions(const struct cw_output *output, const struct stat *old)
{
	char acl[ACL_MAX];
	ssize_t size = getxattr(output->path, ACL_ATTRIBUTE, acl, sizeof(acl));

	if (size <= 0)
		fremovexattr(output->fd, ACL_ATTRIBUTE); /* one that the folder handed down */
	if ((size > 0 && fsetxattr(output->fd, ACL_ATTRIBUTE, acl, size, 0)) ||
	    (fchmod(output->fd, old->st_mode & 0777) && errno != EPERM))
		return cw_fail_errno("cannot keep its permissions");
	if (fchown(output->fd, old->st_uid, old->st_gid) && fchown(output->fd, -1, old->st_gid))
		cw_log("%s gets another owner and group: %m", output->path);
	return 0;
}

int cw_output_open(const char *path, struct cw_output *out)
{
	const char *scratch = secure_getenv("TMPDIR");
	struct stat old;
	bool exists = !stat(path, &old), direct;
	int error;

	*out = (struct cw_output){ .fd = -1 };
	/* It may be a file that the shell appends to, or a socket, which cannot be opened again. */
	if (!strcmp(path, "/dev/stdout")) {
		out->fd = cw_os_dup(STDOUT_FILENO);
		return MIN(out->fd, 0);
	}
	direct = exists ? !S_ISREG(old.st_mode) : errno != ENOENT || !*path;
	if (!direct && (error = follow_links(path, &out->path)))
		return error;
	/*
	 * A file without a name, reached through /proc/PID/fd, has no folder either. One that
	 * another save is replacing has no links for a moment too, but its path stays.
	 */
	if (direct || (exists && !old.st_nlink && access(out->path, F_OK))) {
		free(out->path);
		out->path = NULL;
		out->fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY);
		return out->fd < 0 ? cw_fail_errno("cannot open it") : 0;
	}
	if ((error = check_writable(out->path)))
		return error;
	error = create_in(out, out->path, cw_folder_length(out->path), exists ? 0600 : 0666);
	if (!error && exists)
		return keep_permissions(out, &old);
	if (!exists || !cw_folder_forbids(-error))
		return error;
	scratch = scratch && *scratch ? scratch : P_tmpdir;
	return create_in(out, scratch, strlen(scratch), 0600);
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
	if (close(fd))
		return cw_fail_errno("cannot write it");
	/* A save can be long, and the file may have been protected meanwhile. */
	return output->path ? check_writable(output->path) : 0;
}

/* The room is taken first, so that a full disk leaves the old contents. */
static int copy_over(int to, int from)
{
	struct stat whole;
	ssize_t sent;

	if (fstat(from, &whole) ||
	    (whole.st_size && fallocate(to, FALLOC_FL_KEEP_SIZE, 0, whole.st_size) &&
	     errno != EOPNOTSUPP))
		return cw_fail_errno("cannot make room in it");
	do
		sent = TEMP_FAILURE_RETRY(sendfile(to, from, NULL, CW_CHUNK));
	while (sent > 0);
	if (sent < 0 || ftruncate(to, whole.st_size) || fsync(to))
		return cw_fail_errno("cannot overwrite it, and its old contents are damaged");
	return 0;
}

static int overwrite(const struct cw_output *output)
{
	int from = open(output->temporary, O_RDONLY | O_CLOEXEC), to, error;

	if (from < 0)
		return cw_fail_errno("cannot read %s back", output->temporary);
	to = open(output->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	error = to < 0 ? cw_fail_errno("cannot replace it") : copy_over(to, from);
	if (to >= 0)
		close(to);
	close(from);
	return error;
}

int cw_output_commit(struct cw_output *output)
{
	if (output->named && rename(output->temporary, output->path))
		return cw_folder_forbids(errno) ? overwrite(output) :
						  cw_fail_errno("cannot rename it into place");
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
