/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "os/pin.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/error.h"
#include "os/limits.h"
#include "os/testing.h"

/* By system call, because the sanitizers replace mlock() with nothing. */
int cw_os_lock_pages(void *at, size_t size)
{
	uint64_t limit;

	if (!cw_fault(EAGAIN) && !syscall(SYS_mlock, at, size))
		return 0;
	limit = cw_os_rlimit(RLIMIT_MEMLOCK);
	if ((errno == ENOMEM || errno == EPERM) && limit != RLIM_INFINITY)
		return cw_fail(
			ENOMEM,
			"lock %zu bytes: RLIMIT_MEMLOCK (ulimit -l) allows this process %" PRIu64
			" bytes in all",
			size, limit);
	return cw_fail(ENOMEM, "lock %zu bytes: %m", size);
}

void cw_os_unlock_pages(void *at, size_t size)
{
	syscall(SYS_munlock, at, size);
}

void cw_os_inherit_pages(void *at, size_t size)
{
	madvise(at, size, MADV_DOFORK);
}
