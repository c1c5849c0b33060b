/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which pages of a private mapping the process has written. */
#ifndef CW_OS_PAGEMAP_H
#define CW_OS_PAGEMAP_H

#include "os/util.h"

/*
 * Set bit i of the zeroed @bitmap if page i from @at is a private copy. Gives false, with every
 * bit set, if the kernel cannot tell: the caller then has to compare.
 */
bool cw_os_private_pages(const char *at, size_t pages, uint64_t *bitmap);

/* How that finds them: "scan", "pagemap", or "compare" if it cannot. */
const char *cw_os_private_pages_method(void);

#endif
