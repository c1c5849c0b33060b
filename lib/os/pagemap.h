/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which pages of a private mapping the process has written. */
#ifndef CW_OS_PAGEMAP_H
#define CW_OS_PAGEMAP_H

#include "os/util.h"

/*
 * Set bit i of the zeroed @bitmap if page i from @at is a private copy. Gives true if no other bit
 * is set. Only PAGEMAP_SCAN promises that: before mid-2024, pagemap reported a huge page of the
 * file as private, and with neither of them every bit is set.
 */
bool cw_os_private_pages(const char *at, size_t pages, uint64_t *bitmap);

/* How that finds them: "scan", "pagemap", or "compare" if it cannot. */
const char *cw_os_private_pages_method(void);

#endif
