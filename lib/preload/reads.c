/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * read(), fread() and their variants, in libcowshm-merge.so.
 *
 * A large read from a regular file is done in steps, each merged before it takes any memory. With
 * anything else, steps would change what the call means: a pipe might block, and a datagram be cut.
 * So there the call is made as it is, and its bytes are merged before it returns.
 */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/load.h"

#undef fread_unlocked

/* The most that Linux reads in one call. */
#define READ_MAX ((size_t)0x7ffff000)

ssize_t __read_chk(int fd, void *to, size_t size, size_t room);
ssize_t __pread_chk(int fd, void *to, size_t size, off_t at, size_t room);
ssize_t __pread64_chk(int fd, void *to, size_t size, off_t at, size_t room);
size_t __fread_chk(void *to, size_t room, size_t size, size_t count, FILE *stream);
size_t __fread_unlocked_chk(void *to, size_t room, size_t size, size_t count, FILE *stream);
_Noreturn void __chk_fail(void);

static struct {
	__typeof__(read) *read;
	__typeof__(pread) *pread;
	__typeof__(readv) *readv;
	__typeof__(preadv) *preadv;
	__typeof__(preadv2) *preadv2;
	__typeof__(fread) *fread;
	__typeof__(fread_unlocked) *fread_unlocked;
	bool found;
} next;

#define FIND(name) cw_store(&next.name, (__typeof__(next.name))dlsym(RTLD_NEXT, #name))

/* Early, because dlsym() cannot be called from everywhere that read() can. */
__attribute__((constructor)) static void find_reads(void)
{
	int saved = errno;

	FIND(read);
	FIND(pread);
	FIND(readv);
	FIND(preadv);
	FIND(preadv2);
	FIND(fread);
	FIND(fread_unlocked);
	cw_release(&next.found, true);
	errno = saved;
}

#define NEXT(name) (cw_likely(cw_acquire(&next.found)) ? next.name : (find_reads(), next.name))

struct reading {
	struct cw_load load; /* first */
	int fd, error;
	off_t at;
	FILE *stream;
};

/* Merge what a call has read, and give its result. */
static ssize_t after(void *to, ssize_t got, const void *caller)
{
	struct cw_load load = { to, MAX(got, 0), caller };

	if (load.size >= CW_PAGE_MIN)
		cw_load_note_read();
	if (cw_load_wanted(&load))
		cw_load_run(&load);
	return got;
}

/* The bytes from @at on, if the file can be read in steps; else 0. */
static size_t left_in(int fd, off_t at)
{
	struct stat status;

	if (at < 0 || fstat(fd, &status) || !S_ISREG(status.st_mode) ||
	    status.st_size - at < (off_t)CW_LOAD_MIN || fcntl(fd, F_GETFL) & O_DIRECT)
		return 0;
	return status.st_size - at;
}

static size_t from_file(void *to, size_t size, struct cw_load *load)
{
	struct reading *reading = (struct reading *)load;
	ssize_t got = next.pread(reading->fd, to, size, reading->at);

	if (got < 0)
		reading->error = errno;
	reading->at += MAX(got, 0);
	return MAX(got, 0);
}

/*
 * Others may read from the same description meanwhile, and each must get adjacent bytes. So with
 * @moving, its position is put past all of them first, in one step.
 */
static ssize_t read_in_steps(struct reading *reading, size_t left, bool moving)
{
	size_t size = reading->load.size = MIN(MIN(reading->load.size, left), READ_MAX), got = 0;
	int cancel_state;

	pthread_testcancel();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (moving)
		reading->at = lseek(reading->fd, size, SEEK_CUR) - size;
	if (reading->at < 0)
		reading->error = errno;
	else if ((got = cw_load_run(&reading->load)) < size && moving)
		lseek(reading->fd, (off_t)(got - size), SEEK_CUR);
	pthread_setcancelstate(cancel_state, NULL);
	cw_load_note_read();
	if (got || !reading->error)
		return got;
	errno = reading->error;
	return -1;
}

static ssize_t read_at(int fd, void *to, size_t size, const off_t *at, const void *caller)
{
	struct reading reading = { { to, size, caller, from_file }, fd };

	cw_latest_read = fd;
	if (size >= CW_LOAD_MIN && NEXT(pread) && cw_load_wanted(&reading.load)) {
		int saved = errno;
		size_t left = left_in(fd, reading.at = at ? *at : lseek(fd, 0, SEEK_CUR));

		errno = saved;
		if (left && cw_load_fits(&reading.load, left))
			return read_in_steps(&reading, left, !at);
	}
	return after(to, at ? NEXT(pread)(fd, to, size, *at) : NEXT(read)(fd, to, size), caller);
}

static size_t within(size_t size, size_t room)
{
	if (size > room)
		__chk_fail();
	return size;
}

CW_INTERPOSE ssize_t read(int fd, void *to, size_t size)
{
	return read_at(fd, to, size, NULL, CW_CALLER);
}

CW_INTERPOSE ssize_t __read_chk(int fd, void *to, size_t size, size_t room)
{
	return read_at(fd, to, within(size, room), NULL, CW_CALLER);
}

CW_INTERPOSE ssize_t pread(int fd, void *to, size_t size, off_t at)
{
	return read_at(fd, to, size, &at, CW_CALLER);
}

CW_INTERPOSE ssize_t __pread_chk(int fd, void *to, size_t size, off_t at, size_t room)
{
	return read_at(fd, to, within(size, room), &at, CW_CALLER);
}

/* The list itself may have been read over, so a part is looked at only after that is ruled out. */
static ssize_t after_each(const struct iovec *parts, int count, ssize_t got, const void *caller)
{
	if (got < (ssize_t)CW_LOAD_MIN || cw_table_around(parts) ||
	    cw_table_around(parts + count - 1))
		return got;
	for (size_t left = got, size; count-- && left; left -= size, parts++) {
		size = MIN(parts->iov_len, left);
		after(parts->iov_base, size, caller);
	}
	return got;
}

CW_INTERPOSE ssize_t readv(int fd, const struct iovec *parts, int count)
{
	return after_each(parts, count, NEXT(readv)(fd, parts, count), CW_CALLER);
}

CW_INTERPOSE ssize_t preadv(int fd, const struct iovec *parts, int count, off_t at)
{
	return after_each(parts, count, NEXT(preadv)(fd, parts, count, at), CW_CALLER);
}

CW_INTERPOSE ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t at, int flags)
{
	return after_each(parts, count, NEXT(preadv2)(fd, parts, count, at, flags), CW_CALLER);
}

static size_t from_stream(void *to, size_t size, struct cw_load *load)
{
	struct reading *reading = (struct reading *)load;
	size_t got = next.fread_unlocked(to, 1, size, reading->stream);

	if (got < size && ferror_unlocked(reading->stream))
		reading->error = errno;
	return got;
}

static __attribute__((noinline)) size_t read_stream(void *to, size_t size, size_t count,
						    FILE *stream, bool locking, const void *caller)
{
	struct reading reading = { { to, size * count, caller, from_stream }, .stream = stream };
	int saved = errno, cancel_state;
	size_t got, left = 0;

	if (NEXT(fread) && cw_load_wanted(&reading.load))
		left = left_in(fileno(stream), 0);
	errno = saved;
	if (!left || !cw_load_fits(&reading.load, left)) {
		got = (locking ? next.fread : next.fread_unlocked)(to, size, count, stream);
		after(to, got * size, caller);
		return got;
	}
	pthread_testcancel();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (locking)
		flockfile(stream);
	got = cw_load_run(&reading.load);
	if (locking)
		funlockfile(stream);
	pthread_setcancelstate(cancel_state, NULL);
	cw_load_note_read();
	errno = reading.error ? reading.error : saved;
	return got / size;
}

static inline __attribute__((always_inline)) size_t read_items(void *to, size_t size, size_t count,
							       FILE *stream, bool locking)
{
	size_t total;

	/* As fileno(), with no call. A read of nothing may have no stream. */
	if (stream)
		cw_latest_read = stream->_fileno;
	if (!__builtin_mul_overflow(size, count, &total) && total >= CW_PAGE_MIN)
		return read_stream(to, size, count, stream, locking, CW_CALLER);
	return (locking ? NEXT(fread) : NEXT(fread_unlocked))(to, size, count, stream);
}

static size_t items_within(size_t size, size_t count, size_t room)
{
	size_t total;

	if (__builtin_mul_overflow(size, count, &total) || total > room)
		__chk_fail();
	return count;
}

CW_INTERPOSE size_t fread(void *to, size_t size, size_t count, FILE *stream)
{
	return read_items(to, size, count, stream, true);
}

CW_INTERPOSE size_t fread_unlocked(void *to, size_t size, size_t count, FILE *stream)
{
	return read_items(to, size, count, stream, false);
}

CW_INTERPOSE size_t __fread_chk(void *to, size_t room, size_t size, size_t count, FILE *stream)
{
	return read_items(to, size, items_within(size, count, room), stream, true);
}

CW_INTERPOSE size_t __fread_unlocked_chk(void *to, size_t room, size_t size, size_t count,
					 FILE *stream)
{
	return read_items(to, size, items_within(size, count, room), stream, false);
}

/* Offsets have 64 bits under either name. */
#define ALSO(name, same) CW_INTERPOSE __typeof__(name)(name) __attribute__((alias(#same)))

ALSO(pread64, pread);
ALSO(__pread64_chk, __pread_chk);
ALSO(preadv64, preadv);
ALSO(preadv64v2, preadv2);
