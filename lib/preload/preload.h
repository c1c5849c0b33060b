/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * libcowshm-preload.so: a program's large allocations become mapped buffers.
 * libcowshm-merge.so is the same with load.c and the calls that feed it. Its blocks are anonymous
 * memory, over which the pages of twins are mapped as the program loads them.
 *
 * It runs inside other people's locks, so two rules hold throughout. Finding out that an address is
 * not ours takes no lock and calls nothing. And allocating and freeing never wait for a fork, whose
 * other handlers may be waiting for a lock that the caller holds: see section.c.
 */
#ifndef CW_PRELOAD_PRELOAD_H
#define CW_PRELOAD_PRELOAD_H

#include <cowshm.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "os/util.h"
#include "preload/tally.h"

#define CW_INTERPOSE __attribute__((visibility("default")))
#define CW_CALLER __builtin_return_address(0)
/* Any other model may call malloc() on a thread's first access. */
#define CW_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#pragma GCC visibility push(hidden)

/* The memory behind one large allocation. */
struct cw_block {
	char *start; /* of whole pages */
	size_t capacity;
	char *data;   /* what the program was given; NULL while the block is warm */
	size_t size;  /* usable from there, in whole pages */
	size_t asked; /* of those bytes */
	cow_buf *buf;
	uint32_t generation; /* odd while it is in the table */
	bool anonymous;	     /* outside the region, so the kernel treats it as malloc's */
	bool spanned;	     /* the table finds it by any of its addresses, not only by its start */
	bool taken;	     /* see cw_block_take() */
	bool dense;	     /* known to have memory behind it */
	bool sparse;	     /* known not to have had, before it was read for a move */
	bool credit;	     /* its size earns huge pages once, when it is freed dense */
	bool counted;	     /* as CW_SHARED */
	bool forked;
	bool ceded;
	size_t huge;	   /* this much of it has been offered huge pages */
	size_t hinted;	   /* and this much only on the program's word */
	uint8_t *traits;   /* for each page, what the program has set; or NULL */
	uint64_t since_ns; /* it has been warm, or loading */
	/* The rest is for --merge. */
	bool merged;   /* some of its pages may be a file's */
	unsigned cuts; /* times that such pages were replaced by zeros */
	struct cw_use {
		uint64_t serial;   /* counts allocations */
		uint64_t spent_ns; /* on merging it as it was loaded */
		size_t loaded;	   /* the end of the latest write that was taken for loading */
		size_t merged, unmerged; /* as counted */
		unsigned loads, site;
		uint8_t why; /* enum cow_unmerged */
		bool reused;
		bool read_into;
		bool closed;   /* no more writes are taken for loading */
		bool unpinned; /* it had memory before it was loaded, but no device had that */
		bool saved;    /* another process had some of its pages */
	} use;		       /* from one allocation to its free */
	struct cw_block *next; /* unused, warm, or waiting to be freed */
};

static inline uint64_t cw_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* malloc.c */

/* A new block, or NULL if the next allocator is to serve. */
char *cw_divert(size_t size, size_t alignment, unsigned wishes, const void *caller);
/* Free a page-aligned pointer, unless it is the next allocator's. */
bool cw_free_own(void *data);

/* new.c */

void cw_operators_find(void);

/* next.c */

/* Whatever comes after this library in the search order. The first four can always be called. */
extern struct cw_next {
	void *(*malloc)(size_t size);
	void *(*calloc)(size_t count, size_t size);
	void *(*realloc)(void *data, size_t size);
	void (*free)(void *data);
	void *(*memalign)(size_t alignment, size_t size);
	void *(*aligned_alloc)(size_t alignment, size_t size);
	int (*posix_memalign)(void **out, size_t alignment, size_t size);
	size_t (*malloc_usable_size)(void *data);
	int (*malloc_trim)(size_t pad);
	int (*madvise)(void *at, size_t size, int advice);
	int (*mprotect)(void *at, size_t size, int protection);
	int (*mlock)(const void *at, size_t size);
	int (*mlock2)(const void *at, size_t size, unsigned flags);
	int (*mlockall)(int flags);
	int (*pthread_attr_setstack)(pthread_attr_t *attributes, void *at, size_t size);
	int (*close)(int fd);
	int (*close_range)(unsigned first, unsigned last, int flags);
	void (*closefrom)(int first);
	int (*dup2)(int from, int to);
	int (*dup3)(int from, int to, int flags);
	void (*sdallocx)(void *data, size_t size, int flags); /* jemalloc's, or NULL */
	bool found;
} cw_next;

void cw_next_find(void);
/* Only from the constructor, because a failed search leaves an error for dlerror(). */
void cw_next_find_optional(void);
/* The size of what was allocated during the search, which is page-aligned; 0 for anything else. */
size_t cw_early_size(const void *data);

static inline const struct cw_next *cw_after(void)
{
	if (cw_unlikely(!cw_acquire(&cw_next.found)))
		cw_next_find();
	return &cw_next;
}

/* setup.c */

/* Allocations from this size on are diverted. SIZE_MAX while none are. */
extern size_t cw_min_size;
extern size_t cw_warm_cap;
/* This is libcowshm-merge.so. */
extern bool cw_merging;
/* mlockall() has succeeded, perhaps before the constructor. */
extern bool cw_all_locked;

/* Whether the code at @caller must not be given a block. */
bool cw_exempt(const void *caller);
/* Inside a section: the region, opened now if need be, or NULL. */
cow_region *cw_the_region(void);
/* From anywhere. */
bool cw_region_is_open(void);
void cw_count(enum cw_count which, size_t bytes);
void cw_count_change(enum cw_count which, int64_t blocks, int64_t bytes);
void cw_setup_in_child(void);

/* section.c */

/* False if a fork is under way, or this thread is in a section already. Leaving restores errno. */
bool cw_section_enter(void);
void cw_section_leave(void);
/* The same for calls that signal handlers may make or jump out of. No handler runs in between. */
bool cw_section_enter_unsignalled(sigset_t *mask);
void cw_section_leave_unsignalled(const sigset_t *mask);
/* Pass on what a call of libcowshm gave, minding a timeout. */
int cw_section_note(int err);
/* Whether another member has just held up a call, so that none that might wait should be made. */
bool cw_section_held_up(void);
/* Whether this thread is in a section, or forking. */
bool cw_section_inside(void);
/* From anywhere: cw_block_free(), now or as soon as possible. */
void cw_section_free(struct cw_block *block);
int cw_watch_forks(void);

/* table.c: the first four only inside a section. */

/* A zeroed block for these pages, or NULL. */
struct cw_block *cw_table_add(char *start, size_t capacity, bool anonymous);
void cw_table_remove(struct cw_block *block);
/* mremap() an anonymous block. */
bool cw_table_remap(struct cw_block *block, size_t capacity, size_t alignment);
/* Anonymous pages, or NULL. */
char *cw_map_aligned(size_t size, size_t alignment);
/* Blocks may come and go meanwhile. */
void cw_table_each(void (*each)(struct cw_block *block));
/* The block that was given out as @data, or NULL. */
struct cw_block *cw_table_find(const void *data);
/* The spanned block that has @address, which must not be freed meanwhile; or NULL. */
struct cw_block *cw_table_around(const void *address);
/* The first spanned block with pages in [*@from, *@to), which is then cut to those; or NULL. */
struct cw_block *cw_table_overlap(char **from, char **to);

/* block.c: all inside a section. */

enum cw_wish {
	CW_WISH_ZERO = 1 << 0,
	CW_WISH_GROWING = 1 << 1,
	CW_WISH_ANONYMOUS = 1 << 2, /* which is zero */
	CW_WISH_DENSE = 1 << 3,
};

/* Whether a warm block will do as it is. */
static inline bool cw_block_fits(const struct cw_block *block, size_t capacity)
{
	return block->capacity >= capacity && block->capacity - capacity <= capacity / 8;
}

struct cw_block *cw_block_new(size_t size, size_t alignment, unsigned wishes);
/* Without copying. Only an anonymous block may move. */
bool cw_block_resize(struct cw_block *block, size_t size);
/* From anywhere: whether three quarters of its pages have memory. */
bool cw_block_filled(const struct cw_block *block);
void cw_block_free(struct cw_block *block);
/* The program expects to use all of the block up to @end. */
void cw_block_hint(struct cw_block *block, const char *end);
/* Give back a block that is neither the program's nor warm any more. */
void cw_block_destroy(struct cw_block *block);
/* Let go of the warm blocks and of the region's warm memory, and say whether there were any. */
bool cw_blocks_trim(void);
void cw_blocks_before_fork(void);
void cw_blocks_count_shared(void);

/* Of the newest block. */
extern uint64_t cw_block_serial;

/* visit.c: all inside a section. */

/* Keep others from merging, resizing or freeing a block, until it is given back. */
bool cw_block_try(struct cw_block *block);
void cw_block_take(struct cw_block *block);
void cw_block_give(struct cw_block *block);
/* From anywhere: wait until nobody has the block, unless this thread may. */
void cw_block_await(const struct cw_block *block);
/* Keep all blocks' handles from being released. False if that would take a wait that is refused. */
bool cw_visit_begin(bool waiting);
void cw_visit_end(void);
/* While visiting: call @each on the program's blocks, taken. Those that others have are left out.
 */
void cw_visit_each(void (*each)(struct cw_block *block));

/* warm.c: all inside a section. */

struct cw_block *cw_warm_take(size_t capacity, size_t alignment);
/* Add a freed block, unless that is NULL, and let go of those that are too many or too old. */
void cw_warm_keep(struct cw_block *block);
/* A block of @size is about to take fresh memory. */
void cw_warm_make_room(size_t size);
/* One of the program's blocks has changed its size. */
void cw_warm_count_live(size_t from, size_t to);
/* Let go of all, and say whether there were any. */
bool cw_warm_cool(void);

/* merge.c: inside a section, and with the block taken. */

/* cow_merge_write() on an anonymous block that is not ceded. */
int cw_merge_step(struct cw_block *block, struct cow_write *write);
enum cow_unmerged cw_reason_of(int err);
/* False if it was merged, and has been written over since. */
bool cw_merge_still(struct cw_block *block);
/* With no block taken: cw_merge_still() on all, now and then. */
void cw_merge_tidy(void);
/* From anywhere: for cow_set_merger(). */
int cw_merge_asked(const void *address, size_t size, size_t *merged);

/* outcome.c: the same. */

/* Count what is merged of a block now, and the rest under @why. */
void cw_outcome_set(struct cw_block *block, enum cow_unmerged why);
void cw_outcome_end(struct cw_block *block);
/* From anywhere: merge no more of a block by itself, and count it under @why if that can be. */
void cw_outcome_close(struct cw_block *block, enum cow_unmerged why);

/* site.c */

/* At a block's first load. */
bool cw_site_allows(struct cw_block *block, const void *caller);
/* At its free. Gives whether it was merged in vain, and its place is now passed over. */
bool cw_site_judge(const struct cw_block *block);

/* pages.c */

/* Give back the memory of whole pages that are about to be freed anyway. Inside a section. */
void cw_pages_abandon(struct cw_block *block, char *from, char *to);
void cw_pages_in_child(void);

/* descriptor.c */

void cw_descriptor_guard(cow_region *region);
/* Inside a section. False, from then on, once the descriptor is lost in spite of the guard. */
bool cw_descriptor_check(void);
void cw_descriptor_in_child(void);
/* Whether the guarded region's file has these numbers. */
bool cw_is_region_file(dev_t device, ino_t inode);

#pragma GCC visibility pop

#endif
