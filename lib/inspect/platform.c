/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which paths the layers below take on this machine. */
#include <cowshm.h>
#include <unistd.h>

#include "copy/kernels.h"
#include "os/anchor.h"
#include "os/error.h"
#include "os/file.h"
#include "os/limits.h"
#include "os/pagemap.h"

static const char *lock_keeper(void)
{
	int fd = cw_os_memfd("cowshm-probe");
	int stacked = fd < 0 ? fd : cw_os_probe_locks(fd);

	if (fd >= 0)
		close(fd);
	return stacked < 0 ? "none" : stacked ? "poll" : "mapping";
}

int cow_platform_probe(struct cow_platform *out)
{
	if (!out)
		return cw_fail(EINVAL, "probe the platform: nowhere to put it");
	cw_tune();
	*out = (struct cow_platform){
		.simd = cw_tuned.kernels->name,
		.dirty_pages = cw_os_private_pages_method(),
		.memory = cw_os_memory_limit(),
		.processors = cw_os_cpu_limit(),
		.mappings = cw_os_mapping_limit(),
		.page_size = CW_PAGE,
		.lock_keeper = lock_keeper(),
	};
	return 0;
}
