/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The process's side of buffers. Nothing here is in shared memory.
 *
 *   cow_buf  --counts-->  cw_proxy  --one hold-->  cw_context
 *
 * Every operation excludes fork in one of two ways. Short ones run under a shard's spin lock and
 * take no other. All the rest run with fork blocked, and so do the functions declared here, unless
 * they say otherwise. Locks nest as: gate, queue, region list or address table, mapping, shard,
 * region.
 */
#ifndef CW_BUFFER_BUFFER_H
#define CW_BUFFER_BUFFER_H

#include "buffer/description.h"
#include "region/region.h"

/* Threads are spread over this many sets of slots and spares, so that they seldom meet. */
#define CW_SHARDS 8
#define CW_SPARES_MAX 64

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
	size_t offset, size; /* within the proxy */
	struct cw_description *description;
	struct cw_mapping *mapping;
};

enum cw_sort {
	CW_PLAIN,   /* a CW_BUFFER, seen through the window */
	CW_LAYERED, /* a CW_VERSION, seen through a mapping of its own */
	CW_FOREIGN, /* memory outside the region */
};

/* In cw_proxy.refs while its only holder asks whether any other process holds the context. */
#define CW_REFS_FROZEN (1U << 31)

/* This process's stand-in for a context, so that clones cost no shared operation. */
struct cw_proxy {
	uint8_t type;
	uint8_t sort;
	bool listed;  /* in cow_region.listed, now or once: readers may have it under RCU */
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
	/* During a fork: the child's hold (in a bequest, whether to copy it), and how many
	 * references it does not inherit. */
	uint32_t child_hold, uninherited;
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
		uint32_t refs; /* a retired proxy's, which late readers find to be 0 */
		union cw_slot *next;
	} free;
};

struct cw_slot_page {
	struct cw_shard *shard;
	struct cw_slot_page *next;
	union cw_slot slots[(CW_PAGE - 16) / sizeof(union cw_slot)];
};

struct cw_spares {
	uint8_t count;
	uint8_t refill; /* how many to ask for next: grows with demand */
	uint32_t holds[CW_SPARES_MAX];
};

struct cw_shard {
	_Alignas(64) uint32_t lock;
	uint32_t retired_count;
	size_t live; /* slots in use */
	cow_region *region;
	union cw_slot *free, *retired;
	struct cw_slot_page *pages;
	struct cw_arena *arenas;
	struct cw_spares spares[CW_CLASSES];
};

struct cow_region {
	struct cw_region core;
	unsigned opens;
	struct cw_proxy **listed; /* by context, under RCU: the proxies that others may hold too */
	bool lost;		  /* a fork left this process without a window */
	cow_region *next;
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

/* gate.c: callable from anywhere. The gate nests. */

void cw_fork_block(void);
/* The outermost exit runs what had to wait for it: release callbacks, and detaching. */
void cw_fork_unblock(void);
void cw_defer_release(struct cw_wrapper *wrapper);
void cw_defer_collect(void);
/* Keep all other threads out, around a fork. */
void cw_threads_block(void);
void cw_threads_unblock(bool child);

void cw_rcu_enter(void);
void cw_rcu_exit(void);
void cw_rcu_synchronize(void);
/* With other threads blocked. */
void cw_rcu_before_fork(void);
void cw_rcu_after_fork(bool child);

/* attach.c */

/* Block fork as a member of @region. Outside it on failure. */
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
/* With fork allowed: the chores that are due, then cw_event_sleep() within the call's timeout.
 */
int cw_sleep(cow_region *region, struct cw_event *event, uint32_t armed);
/*
 * Set once memory is registered with a GPU: ends the registrations in @region that no pin needs.
 * So they need not keep a closed region attached.
 */
extern void (*cw_unpin_idle)(cow_region *region, bool detaching);
/* Detach from the regions that are closed and have no handle left. */
void cw_regions_collect(void);
/* The first of all attached regions. Only while other threads is blocked. */
cow_region *cw_regions(void);

/* slot.c */

static inline struct cw_shard *cw_home(const void *slot)
{
	return ((const struct cw_slot_page *)((uintptr_t)slot & -CW_PAGE))->shard;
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
/* Free a proxy once no RCU reader can have it. */
void cw_slot_retire(struct cw_proxy *proxy);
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

/* alloc.c */

int cw_proxy_allocate(cow_region *region, size_t size, unsigned flags, struct cw_proxy **out);
/* With the shard locked: a handle and a proxy for a hold on a whole CW_BUFFER. Takes two slots. */
cow_buf *cw_handle_for(struct cw_shard *shard, uint32_t hold);
/* This member's only hold on a new CW_BUFFER. */
int cw_hold_allocate(cow_region *region, size_t size, unsigned flags, uint32_t *hold);
/* With the shard locked: keep a hold on a CW_BUFFER as a spare. False if it has to be dropped. */
bool cw_spare_keep(struct cw_shard *shard, uint32_t hold);
/* Drop a hold, and keep what that frees as spares, making room among them. */
void cw_spare_or_drop(struct cw_shard *shard, uint32_t hold);

/* handle.c */

/* A handle that takes over @piece, also if it fails, and shares @description. */
int cw_handle_new(cow_region *region, struct cw_piece piece, struct cw_description *description,
		  cow_buf **out);
/* Let go of all that the handle refers to. */
void cw_handle_empty(cow_buf *buf);
/* Whether the caller may write in place. If a no would copy @at_stake bytes, dead holders are
 * asked. */
bool cw_handle_sole(cow_buf *buf, size_t at_stake);
/* Where the byte at @offset is, without making a view. *@size is cut to what is contiguous. */
const char *cw_handle_source(const cow_buf *buf, size_t offset, size_t *size);
void cw_handle_read(const cow_buf *buf, size_t offset, size_t size, char *to);
/* A fresh buffer in @region with a copy of these bytes. */
int cw_handle_copy(cow_region *region, const cow_buf *buf, size_t offset, size_t size,
		   struct cw_piece *out);
/* These bytes as they are now, by whichever way is cheapest. */
int cw_handle_snapshot(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out);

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

/* description.c */

struct cw_description *cw_description_new(const void *bytes, size_t size, size_t count);
/* Put @buf in its next place. */
void cw_description_attach(struct cw_description *description, cow_buf *buf);
void cw_description_put(struct cw_description *description);

/* parcel.c: between handles and holds. */

/* Shared format: the bytes of a CW_VIEW, which holds its target and all that is attached. */
struct cw_view_record {
	uint64_t offset, size;
	uint32_t target; /* a CW_BUFFER or a CW_VERSION */
	uint32_t count;
	uint64_t description_size;
	uint32_t attached[]; /* buffers, versions or views; then the description's bytes */
};

static inline bool cw_view_fits(const struct cw_view_record *view, const struct cw_context *context)
{
	return view->description_size <= context->size &&
	       sizeof(*view) + view->count * sizeof(uint32_t) + view->description_size ==
		       context->size;
}

/*
 * A hold of this member's on one context that stands for @buf, description and all. With @giving
 * the caller will release @buf, or drop the hold, before anybody else can see that; without it, the
 * caller marks @buf lazy before then.
 */
int cw_pack(cow_region *region, cow_buf *buf, bool giving, uint32_t *hold);
/* From anywhere: the hold of a handle that is all there is to it, or 0 if it needs cw_pack(). */
uint32_t cw_movable_hold(const cow_buf *buf);
/* From anywhere: end such a handle, whose hold is now the caller's. */
void cw_forget(cow_buf *buf);
/* From anywhere: a handle that takes over @hold, if this succeeds. */
int cw_unpack(cow_region *region, uint32_t hold, bool named, cow_buf **out);
/* Bytes of @buf and of all that is attached to it. */
uint64_t cw_packed_size(const cow_buf *buf);

/* fork.c */

int cw_fork_watch(void);

#endif
