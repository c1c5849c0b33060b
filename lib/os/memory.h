/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mappings, and the memory behind a region's file. Failures set the error's detail. */
#ifndef CW_OS_MEMORY_H
#define CW_OS_MEMORY_H

#include "os/util.h"

enum cw_map_mode {
	CW_MAP_SHARED,
	CW_MAP_READ_ONLY, /* shared */
	CW_MAP_PRIVATE,
	CW_MAP_PRIVATE_READ_ONLY,
	CW_MAP_ANONYMOUS, /* private, zeroed, backed when touched; ignores the file */
};

/* Map anywhere, but so that the file's huge pages can be mapped as such. */
int cw_os_map(int fd, uint64_t offset, size_t size, enum cw_map_mode mode, char **out);

/* Replace what is mapped at @at, in one step as other threads see it. */
int cw_os_map_at(void *at, int fd, uint64_t offset, size_t size, enum cw_map_mode mode);

/* Move a single mapping onto @to, in one step as other threads see it. */
int cw_os_move(void *from, size_t size, void *to);
/* Move a shared mapping's page tables to a new address, and leave it mapped. NULL if it cannot. */
char *cw_os_set_aside(char *at, size_t size);
/* Make these addresses fault from now on, and keep them from being used again if that can be. */
void cw_os_revoke(void *at, size_t size);
void cw_os_unmap(void *at, size_t size);
int cw_os_protect(void *at, size_t size, bool writable);

enum cw_advice {
	CW_ADVISE_NO_FORK,
	CW_ADVISE_NO_DUMP,
	CW_ADVISE_DROP,	   /* a private mapping's own pages: the file shows through again */
	CW_ADVISE_PRIVATE, /* copy a private mapping's pages now, as a write would */
	CW_ADVISE_READ,	   /* map pages now, as a read would, but with an error for SIGBUS */
	CW_ADVISE_APART,   /* a fault next to these pages does not map them too */
};

int cw_os_advise(void *at, size_t size, enum cw_advice advice);
/* Map now the pages of a range that is backed throughout. */
void cw_os_populate(const char *at, size_t size);

/* Whether at least seven eighths of the pages have memory. */
bool cw_os_filled(const char *at, size_t pages);

/* Take memory for a range of the file now, so that touching it cannot raise SIGBUS. */
int cw_os_commit(int fd, uint64_t offset, uint64_t size);
/* Its first way, fallocate(). */
int cw_os_reserve(int fd, uint64_t offset, uint64_t size);
/* From now on write the pages out as well, in this process: fallocate() may reserve nothing. */
void cw_os_commit_by_writing(void);

/* cw_os_commit() for whole 2 MiB units that are mapped at @at, with huge pages where possible. */
int cw_os_commit_huge(int fd, uint64_t offset, uint64_t size, char *at);

/* Give a range's memory back. It then reads as zeros. */
int cw_os_punch(int fd, uint64_t offset, uint64_t size);

/* calloc(), with the error's detail set and a seam for tests. */
void *cw_os_calloc(size_t count, size_t size);
/* Not zeroed, and quicker: glibc's calloc passes over the thread's cache. */
void *cw_os_malloc(size_t size);
/* The same for posix_memalign(). */
int cw_os_aligned(size_t size, size_t alignment, char **out);

#endif
