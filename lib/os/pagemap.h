/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which pages of a private mapping the process has written, and which pages others map. */
#ifndef CW_OS_PAGEMAP_H
#define CW_OS_PAGEMAP_H

#include "os/util.h"

/*
 * Set bit i of the zeroed @bitmap if page i from @at is a private copy. Gives true if no other bit
 * is set. Only PAGEMAP_SCAN promises that: before mid-2024, pagemap reported a huge page of the
 * file as private, and with neither of them every bit is set. Each is first tried, once, on
 * pages whose state is known.
 */
bool cw_os_private_pages(const char *at, size_t pages, uint64_t *bitmap);

/* How that finds them: "scan", "pagemap", or "compare" if it cannot. */
const char *cw_os_private_pages_method(void);

/* Keep a page of a file mapped, if RLIMIT_MEMLOCK allows for good. It is not touched. */
void cw_os_keep_mapped(char *page);
/* Undo that and any use of the page: the next use maps it again. */
void cw_os_unkeep(char *page);
/* 1 if a page of a file has another mapping in use, in any process; 0 if not; -1 if unknown. */
int cw_os_mapped_twice(char *page);

#endif
