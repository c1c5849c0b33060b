/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A process's side of the buffers in a region. Nothing here is in shared memory.
 *
 *   cow_buf (a handle)  --counted by-->  cw_proxy  --one hold-->  cw_context, in the region
 *
 * A context's holds are shared between processes, and cost an atomic operation on shared memory and
 * an entry in the region. So a process takes one hold, in a proxy, and counts its handles there. A
 * clone is then one more handle on the proxy. A handle may write in place only if both counts are
 * 1: it is its proxy's only handle, and that is the context's only holder.
 *
 * A fork gives the child a hold for every proxy, so it must find none half made. Short operations
 * keep it away by running under a shard's spin lock, and take no other lock. All the rest run with
 * fork blocked (forklock.c), and so do the functions declared here, unless they say otherwise.
 * lib/README has the order of the locks.
 */
#ifndef CW_BUFFER_BUFFER_H
#define CW_BUFFER_BUFFER_H

#include "buffer/format.h"
#include "region/region.h"

/* Threads are spread over this many sets of slots and spares, so that they seldom meet. */
#define CW_SHARDS 8
/* Of each size, in each shard. With fewer, a mix of sizes would often take the region's lock. */
#define CW_SPARES_MAX 64

/* Below this, copying is quicker than the system calls and faults of a mapping. */
#define CW_MAP_MIN ((size_t)64 << 10)

enum cw_slot_type {
	CW_SLOT_FREE,
	CW_SLOT_HANDLE,
	CW_SLOT_PROXY
};

struct cow_buf {
	uint8_t type;
	uint8_t flags; /* COW_PINNED, COW_SHARED, COW_NOFORK */
	bool lazy;     /* false only if it is known to be the sole holder, or COW_SHARED */
	bool borrowed;
	bool orphan; /* a forked child's copy of a handle that it did not inherit */
	/* A counted reference. Of a mapped handle: what lies beneath, if anything does. */
	struct cw_proxy *proxy;
	size_t offset, size;		    /* within the proxy */
	struct cw_description *description; /* see lib/share; or NULL */
	struct cw_mapping *mapping;	    /* see lib/mapping; NULL until cow_map() */
};

enum cw_sort {
	CW_PLAIN,   /* a CW_BUFFER, seen through the window */
	CW_LAYERED, /* a CW_VERSION, seen through a mapping of its own */
	CW_FOREIGN, /* memory outside the region */
};

/* This process's stand-in for a context, so that clones cost no shared operation. */
struct cw_proxy {
	uint8_t type;
	uint8_t sort;
	bool listed;  /* in cow_region.listed, now or once: other threads may find it */
	bool guarded; /* its pages of the window are read-only */
	uint32_t refs;
	uint32_t hold; /* 0 if there is none to drop */
	uint32_t context;
	char *data;
	size_t size;
	union {
		struct cw_layers *layers;
		struct cw_wrapper *wrapper; /* NULL if there is nothing to call */
	};
	/* During a fork. */
	uint32_t child_hold;  /* or, if the child gets copies, whether it needs one of this */
	uint32_t uninherited; /* of @refs */
};

/* A CW_LAYERED proxy's part. */
struct cw_layers {
	const struct cw_version *version;
	const char *base; /* in the window, as are the chunks */
	const char *chunks[CW_CHUNKS_MAX];
	uint32_t lock;
	bool in_heap;	   /* past the share of mappings, the view is a copy */
	bool shown;	   /* the runs have been laid over the proxy's mapping of the base */
	unsigned overlays; /* kernel mappings that this took */
};

struct cw_wrapper {
	void (*release)(void *arg); /* NULL if borrowed */
	void *arg;
	struct cw_wrapper *next;
};

/* Handles and proxies come from pages of slots, which a fork can walk. */
union cw_slot {
	cow_buf handle;
	struct cw_proxy proxy;
	struct {
		uint8_t type;
		union cw_slot *next;
	} free;
};

struct cw_slot_page {
	struct cw_shard *shard;
	struct cw_slot_page *next;
	union cw_slot slots[(CW_PAGE_MIN - 16) / sizeof(union cw_slot)];
};

struct cw_spares {
	uint8_t count;
	uint8_t refill; /* how many to ask for next: grows with demand */
	uint32_t holds[CW_SPARES_MAX];
};

struct cw_shard {
	_Alignas(64) uint32_t lock;
	size_t live; /* slots in use */
	cow_region *region;
	union cw_slot *free;
	struct cw_slot_page *pages;
	struct cw_arena *arenas;
	struct cw_spares spares[CW_CLASSES];
};

struct cow_region {
	struct cw_region core;
	unsigned opens;
	bool lost;		  /* a fork left this process without a window */
	struct cw_proxy **listed; /* by context: the proxies that others may hold too */
	struct cw_alias *aliases; /* see alias.c */
	cow_region *next;
	struct cw_relay *relay;	    /* while it has watches */
	struct cw_offer offer;	    /* its address is 0 unless this process serves the region */
	struct cw_membership child; /* during a fork */
	char *copies;		    /* during a fork, instead: copies for the child */
	size_t copies_size;
	struct cw_shard shards[CW_SHARDS];
};

/* A counted reference to some bytes that will not change. */
struct cw_piece {
	struct cw_proxy *proxy;
	size_t offset, size;
};

/* forklock.c: callable from anywhere. Blocking nests. */

void cw_fork_block(void);
/* The outermost one runs what had to wait for it: release callbacks, and detaching. */
void cw_fork_unblock(void);
void cw_defer_release(struct cw_wrapper *wrapper);
void cw_defer_collect(void);
/* Keep all other threads out, around a fork. */
void cw_threads_block(void);
void cw_threads_unblock(bool child);
/* From here until they are unblocked, a fork leaves the parent's mappings as they are. */
void cw_fork_set_prepared(void);
bool cw_fork_is_prepared(void);
/* Block fork, unless that would mean waiting for a fork. */
bool cw_fork_try_block(void);
/* Whether this thread is inside a call already, as one that a signal has interrupted may be. */
bool cw_thread_interrupted(cow_region *region);

void cw_rcu_enter(void);
void cw_rcu_exit(void);
void cw_rcu_synchronize(void);
/* With other threads blocked. */
void cw_rcu_before_fork(void);
void cw_rcu_after_fork(bool child);

/* serve.c: all with the list of regions locked, or in a forked child. */

/* COW_SERVE. A failure is only logged. */
void cw_serve_begin(cow_region *region);
/* After a region has left the list. */
void cw_serve_end_if_idle(void);
/* Serve nothing any more, without waking the thread: a child has none. */
void cw_serve_forget(void);

/* attach.c */

/* With fork blocked: keep the list of regions as it is. */
void cw_regions_lock(void);
void cw_regions_unlock(void);

/* With fork allowed: open a region by @name, or by @fd unless that is negative. */
int cw_attach(const char *name, int fd, size_t limit, unsigned flags, struct cw_access access,
	      cow_region **out);
/* With fork allowed: block it, as a member of @region. It is allowed again on failure. */
int cw_begin(cow_region *region);
/* The same for calls that only look, which an inspector may make. */
int cw_begin_looking(cow_region *region);

/* Allow fork again, and give @err. */
static inline int cw_end(int err)
{
	cw_fork_unblock();
	return err;
}

/* From anywhere: one more open, for cow_region_close() to undo. */
void cw_region_retain(cow_region *region);
/* With fork allowed: do the chores that are due, and sleep within the call's timeout. */
int cw_sleep(cow_region *region, struct cw_event *event, uint32_t armed);
/*
 * Set once memory is registered with a GPU: ends the registrations in @region that no pin needs.
 * So they need not keep a closed region attached.
 */
extern int (*cw_unpin_idle)(cow_region *region, bool detaching);
/* Call that, if it is set. */
int cw_unpin(cow_region *region, bool detaching);
/* Detach from the regions that are closed and have no handle left. */
void cw_regions_collect(void);
/* The first of all attached regions. Only with other threads blocked. */
cow_region *cw_regions(void);

/* slot.c */

static inline struct cw_shard *cw_home(const void *slot)
{
	return ((const struct cw_slot_page *)((uintptr_t)slot & -CW_PAGE_MIN))->shard;
}

static inline cow_region *cw_region_of(const void *slot)
{
	return cw_home(slot)->region;
}

static inline struct cw_shard *cw_my_shard(cow_region *region)
{
	uint64_t thread = (uintptr_t)__builtin_thread_pointer();

	return &region->shards[(thread * UINT64_C(0x9e3779b97f4a7c15) >> 32) % CW_SHARDS];
}

int cw_shard_grow(struct cw_shard *shard);

/* The next three need the shard's lock. This one sees to it that two slots can be taken. */
static inline int cw_slots_need(struct cw_shard *shard)
{
	return cw_likely(shard->free && shard->free->free.next) ? 0 : cw_shard_grow(shard);
}

static inline union cw_slot *cw_slot_take(struct cw_shard *shard)
{
	union cw_slot *slot = shard->free;

	shard->free = slot->free.next;
	shard->live++;
	return slot;
}

static inline void cw_slot_put(struct cw_shard *shard, void *used)
{
	union cw_slot *slot = used;

	slot->free.type = CW_SLOT_FREE;
	slot->free.next = shard->free;
	shard->free = slot;
	shard->live--;
}

/* Unlock after putting slots, with fork allowed. The region may be gone when this returns. */
static inline void cw_shard_leave(struct cw_shard *shard)
{
	bool closed = !cw_load(&shard->region->opens);

	cw_spin_unlock(&shard->lock);
	if (cw_unlikely(closed)) {
		cw_fork_block();
		cw_defer_collect();
		cw_fork_unblock();
	}
}

/* A zeroed slot of this @type, or NULL. */
void *cw_slot_new(cow_region *region, enum cw_slot_type type);
void cw_slot_free(void *slot);
void cw_shard_destroy(struct cw_shard *shard);
/* With every shard locked: call @each for every slot of this @type. */
void cw_slots_each(cow_region *region, enum cw_slot_type type, void (*each)(void *slot, void *arg),
		   void *arg);

/* proxy.c */

static inline struct cw_context *cw_context_of(const struct cw_proxy *proxy)
{
	return &cw_region_of(proxy)->core.contexts[proxy->context];
}

/* From a proxy that the caller has a reference to. */
static inline struct cw_proxy *cw_proxy_get(struct cw_proxy *proxy)
{
	cw_add(&proxy->refs, 1);
	return proxy;
}

void cw_proxy_put(struct cw_proxy *proxy);
/* A proxy that takes over @hold, if this succeeds. */
int cw_proxy_adopt(cow_region *region, uint32_t hold, struct cw_proxy **out);
/* A proxy of a context that something of the caller's holds. */
int cw_proxy_find(cow_region *region, uint32_t context, struct cw_proxy **out);
/* Let later imports and lookups of its context find it. */
void cw_proxy_list(struct cw_proxy *proxy);
/* Whether the caller's @refs are all its references, and its context has just @holds holds. */
bool cw_proxy_held_only(struct cw_proxy *proxy, uint32_t refs, uint32_t holds);
/* Make stray stores through the window fault, if that is cheap; and undo it. */
void cw_proxy_guard(struct cw_proxy *proxy);
int cw_proxy_unguard(struct cw_proxy *proxy);

/* pages.c */

/* Count kernel mappings against this process's share. @optional ones get only half of it. */
bool cw_mappings_take(unsigned count, bool optional);
void cw_mappings_add(int count);
/* Map a plain proxy's pages, or those of a layered one's base. */
int cw_map_pages(struct cw_proxy *proxy, size_t page, size_t pages, bool shared, char **out);
/* Where in the file such a page is. */
uint64_t cw_file_offset(const struct cw_proxy *proxy, size_t page);

/* version.c */

/* Check a CW_VERSION's bytes, and give the proxy its layers and a mapping for its view. */
int cw_layers_create(cow_region *region, struct cw_proxy *proxy);
void cw_layers_destroy(struct cw_proxy *proxy);
/* From anywhere: complete the proxy's view. */
void cw_layers_show(struct cw_proxy *proxy);
/* Lay the runs over a private mapping at @at of these pages of the base. It cannot fail. */
unsigned cw_layers_apply(const struct cw_proxy *proxy, size_t page, size_t pages, char *at);
/* The first run that ends after @page. */
const struct cw_run *cw_version_seek(const struct cw_version *version, size_t page);
/* Where the byte at @offset is, without making a view. *@size is cut to what is contiguous. */
const char *cw_proxy_source(const struct cw_proxy *proxy, size_t offset, size_t *size);

/* Copy all of a proxy's bytes, on this thread. */
void cw_proxy_read(const struct cw_proxy *proxy, char *to);

static inline const char *cw_run_source(const struct cw_layers *layers, const struct cw_run *run)
{
	return layers->chunks[run->chunk] + run->chunk_page * CW_PAGE;
}

/* alloc.c */

int cw_proxy_allocate(cow_region *region, size_t size, unsigned flags, struct cw_proxy **out);
/* With the shard locked: a handle and a proxy for a hold on a whole CW_BUFFER. Takes two slots. */
cow_buf *cw_handle_for(struct cw_shard *shard, uint32_t hold);
/* This member's only hold on a new CW_BUFFER. */
int cw_hold_allocate(cow_region *region, size_t size, unsigned flags, uint32_t *hold);
/* With the shard locked: keep a hold on a CW_BUFFER as a spare. False if it has to be dropped. */
bool cw_spare_keep(struct cw_shard *shard, uint32_t hold, const struct cw_context *context);
/* Drop a hold, and keep what that frees as spares, making room among them. */
void cw_spare_or_drop(struct cw_shard *shard, uint32_t hold);

/* handle.c */

/* A handle that takes over @piece, also if it fails. */
int cw_handle_new(cow_region *region, struct cw_piece piece, cow_buf **out);
/* Whether the caller may write in place. A no costs a copy of @at_stake bytes. */
bool cw_handle_sole(cow_buf *buf, size_t at_stake);
/* From anywhere: an error, naming @operation, unless @buf can be used and @out is not NULL. */
static inline int cw_handle_check(const cow_buf *buf, const void *out, const char *operation)
{
	if (cw_unlikely(!buf || !out))
		return cw_fail(EINVAL, "%s: an argument is NULL", operation);
	if (cw_unlikely(buf->orphan))
		return cw_fail(EBADF, "%s: this process did not inherit the handle", operation);
	return 0;
}

static inline uint8_t cw_flags_of(const struct cw_context *context)
{
	return (context->flags & CW_WRITE_THROUGH ? COW_SHARED : 0) |
	       (context->pool == CW_POOL_PINNED ? COW_PINNED : 0);
}

static inline void cw_handle_mark_lazy(cow_buf *buf)
{
	if (!(buf->flags & COW_SHARED) && !cw_load(&buf->lazy))
		cw_store(&buf->lazy, true);
}

#endif
