/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A lock lasts while anything refers to its open file description. A descriptor will not do, since
 * programs close those that they do not know. A mapping does, except of a stacked file, as on
 * overlayfs. There the description is sent to a socket that nobody reads, and the socket is kept by
 * an asynchronous poll that never completes. Such a request belongs to the address space, as a
 * mapping does; but ending it takes the kernel some tens of milliseconds.
 */
#include "os/anchor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "os/error.h"
#include "os/file.h"
#include "os/memory.h"
#include "os/socket.h"
#include "os/testing.h"
#include "os/wait.h"

/* Probes lock bytes from here on, which stand for nothing. */
#define PROBE_BYTES (UINT64_C(1) << 62)
#define PROBE_TRIES 16

static int locks_failed(void)
{
	if (errno == EINVAL)
		return cw_fail(ENOLCK, "this kernel or file system cannot lock files with "
				       "F_OFD_SETLK: under gVisor, use a newer runsc");
	return cw_fail(
		ENOLCK,
		"its file system cannot lock files (%m): use one that can, such as /dev/shm");
}

int cw_os_lock_byte(int fd, uint64_t byte, short type)
{
	struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1 };

	if (!TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLK, &lock)))
		return 0;
	if (errno == EAGAIN || errno == EACCES)
		return cw_fail(EBUSY, "another program has locked its file");
	return locks_failed();
}

int cw_os_locked(int fd, uint64_t first, uint64_t count)
{
	struct flock lock = {
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count
	};

	if (TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_GETLK, &lock)))
		return locks_failed();
	return lock.l_type != F_UNLCK;
}

static int lock_for_others(int fd, int other, uint64_t byte)
{
	struct stat first, second;
	int err = cw_os_lock_byte(fd, byte, F_RDLCK);

	if (err || (err = cw_os_locked(other, byte, 1)) < 0)
		return err;
	if (!err)
		return cw_fail(ENOLCK, "its file system grants locks that others do not see: use "
				       "another, such as /dev/shm");
	if (fstat(fd, &first) || fstat(other, &second))
		return cw_fail_errno("stat");
	if (first.st_dev != second.st_dev || first.st_ino != second.st_ino)
		return cw_fail(ENOTSUP,
			       "its file system gives one file changing inode numbers: use "
			       "another, such as /dev/shm");
	return 0;
}

/* Whether a lock is lost though its file is mapped. -EAGAIN if something else has kept it. */
static int mapping_loses_lock(int fd)
{
	uint64_t byte = PROBE_BYTES + ((uint64_t)gettid() << 39 | cw_os_now_ns() % (1ULL << 39));
	int other = cw_os_reopen(fd, O_RDONLY), err, kept;
	char *page;

	if (other < 0)
		return other;
	err = lock_for_others(other, fd, byte);
	if (!err)
		err = cw_os_map(other, 0, CW_PAGE, CW_MAP_READ_ONLY, &page);
	close(other);
	if (err)
		return err;
	kept = cw_os_locked(fd, byte, 1);
	cw_os_unmap(page, CW_PAGE);
	if (kept <= 0)
		return kept ? kept : 1;
	return cw_os_locked(fd, byte, 1) ? -EAGAIN : 0;
}

int cw_os_probe_locks(int fd)
{
	struct statfs fs;
	int lost;

	/*
	 * A child that another thread is spawning has every descriptor for a moment. That can even
	 * pass for the mapping's doing, so on an overlay a lock that was kept is not believed.
	 */
	for (int tries = 1; (lost = mapping_loses_lock(fd)) == -EAGAIN; tries++)
		if (tries == PROBE_TRIES)
			return 1;
	return lost ? lost : !fstatfs(fd, &fs) && fs.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* Of a file in /proc. Gives true if they all are of one moment. */
static bool each_line(const char *path, void (*each)(const char *line, void *arg), void *arg)
{
	char text[2 * CW_PAGE_MIN];
	int fd = cw_os_open(AT_FDCWD, path, O_RDONLY), reads = 0;
	size_t have = 0, total = 0;
	ssize_t got;

	if (fd < 0)
		return false;
	for (; (got = read(fd, text + have, sizeof(text) - 1 - have)) > 0; reads++) {
		char *line = text;

		total += got;
		text[have + got] = '\0';
		for (char *end; (end = strchr(line, '\n')); line = end + 1) {
			*end = '\0';
			each(line, arg);
		}
		have = strlen(line);
		memmove(text, line, have);
	}
	close(fd);
	/* It holds still for one read, which gives up to a page. */
	return !got && reads == 1 && total < CW_PAGE_MIN / 4 * 3;
}

struct listing {
	char file[64];
	void (*each)(uint64_t byte, void *arg);
	void *arg;
};

static void list_lock(const char *line, void *arg)
{
	const struct listing *listing = arg;
	const char *at = strstr(line, listing->file);

	if (at && strstr(line, "WRITE"))
		listing->each(strtoull(at + strlen(listing->file), NULL, 10), listing->arg);
}

bool cw_os_list_locks(dev_t device, ino_t inode, void (*each)(uint64_t byte, void *arg), void *arg)
{
	struct listing listing = { .each = each, .arg = arg };

	snprintf(listing.file, sizeof(listing.file), " %02x:%02x:%ju ", major(device),
		 minor(device), (uintmax_t)inode);
	return each_line("/proc/locks", list_lock, &listing);
}

/* Clears *@inode if the line is "START-END r--s 00000000 DEVICE INODE ...", of one page. */
static void match_anchor(const char *line, void *inode)
{
	static const char middle[] = " r--s 00000000 ";
	char *at;
	uint64_t start = strtoull(line, &at, 16);

	if (*at == '-' && strtoull(at + 1, &at, 16) == start + CW_PAGE &&
	    !strncmp(at, middle, strlen(middle)) && (at = strchr(at + strlen(middle), ' ')) &&
	    strtoull(at, NULL, 10) == *(ino_t *)inode)
		*(ino_t *)inode = 0;
}

bool cw_os_has_anchor(pid_t pid, ino_t inode)
{
	char path[32];
	ino_t sought = inode;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	each_line(path, match_anchor, &sought);
	return sought != inode;
}

bool cw_os_ended(pid_t pid)
{
	struct pollfd process = { .fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN };
	bool ended;

	if (process.fd < 0)
		return kill(pid, 0) && errno == ESRCH;
	ended = poll(&process, 1, 0) > 0 && process.revents & POLLIN;
	close(process.fd);
	return ended;
}

static int keeping_failed(const char *call)
{
	return cw_fail(ENOLCK,
		       "on its file system a mapping does not keep a lock, and %s, which stands in "
		       "for that, fails (%m): use a volume or /dev/shm",
		       call);
}

static int send_away(int fd)
{
	int ends[2], result;

	if (cw_fault(EMFILE) || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, ends))
		return keeping_failed("socketpair");
	result = cw_os_socket_pass(ends[0], 0, NULL, 0, fd) ? keeping_failed("sendmsg") : 0;
	close(ends[0]);
	if (!result)
		result = cw_os_dup(ends[1]);
	close(ends[1]);
	return result;
}

int cw_os_anchor(int fd, bool stacked, struct cw_anchor *anchor)
{
	int socket = stacked ? send_away(fd) : 0, err;

	if (socket < 0)
		return socket;
	*anchor = (struct cw_anchor){ .socket = socket };
	err = cw_os_map(fd, 0, CW_PAGE, CW_MAP_READ_ONLY, &anchor->page);
	if (err)
		cw_os_anchor_drop(anchor);
	return err;
}

int cw_os_anchor_secure(struct cw_anchor *anchor)
{
	struct iocb request = { .aio_lio_opcode = IOCB_CMD_POLL,
				.aio_fildes = anchor->socket,
				.aio_buf = POLLPRI };

	if (!anchor->socket)
		return 0;
	anchor->owner = getpid();
	if (cw_fault(EAGAIN) || syscall(SYS_io_setup, 1, &anchor->request))
		return keeping_failed("io_setup (see fs.aio-max-nr)");
	if (syscall(SYS_io_submit, anchor->request, 1, &(struct iocb *){ &request }) != 1)
		return keeping_failed("io_submit");
	close(anchor->socket);
	anchor->socket = 0;
	return 0;
}

void cw_os_anchor_drop(struct cw_anchor *anchor)
{
	if (anchor->page)
		cw_os_unmap(anchor->page, CW_PAGE);
	if (anchor->socket)
		close(anchor->socket);
	if (anchor->request && anchor->owner == getpid())
		syscall(SYS_io_destroy, anchor->request);
	*anchor = (struct cw_anchor){ 0 };
}
