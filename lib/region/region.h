/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * One process's attachment to a region, and what the region layer offers the layers above.
 * Functions marked "locked" need the region's lock; all others take it themselves or do without.
 */
#ifndef CW_REGION_REGION_H
#define CW_REGION_REGION_H

#include <cowshm.h>
#include <limits.h>
#include <sys/types.h>

#include "os/anchor.h"
#include "os/error.h"
#include "os/socket.h"
#include "os/testing.h"
#include "os/timeout.h"
#include "os/wait.h"
#include "region/format.h"

/* Where everything is in the file. */
struct cw_geometry {
	uint64_t table_offset[CW_TABLES];
	uint32_t table_capacity[CW_TABLES];
	uint64_t pool_offset[CW_POOLS];
	uint32_t pool_blocks[CW_POOLS];
	uint64_t size;
};

/* A membership: this process's own, or one taken for a child that is about to be forked. */
struct cw_membership {
	uint64_t id;		 /* 0 if there is none */
	uint32_t entry;		 /* in the member table */
	struct cw_anchor anchor; /* keeps the id's byte locked */
	struct cw_anchor name;	 /* for a child that cannot inherit the region's rendezvous */
};

/* The group whose file regions are trusted, and that a new one is given to, with this mode. */
struct cw_access {
	bool grouped;
	unsigned group, mode;
};

/* Private to the process. */
struct cw_region {
	char *window;
	struct cw_header *header;
	struct cw_context *contexts;
	struct cw_hold *holds;
	struct cw_member *members;
	struct cw_slab *slabs;
	struct cw_membership self;
	uint8_t class_of[CW_SMALL_MAX / CW_ALIGN + 1];
	bool inspecting;
	bool cannot_punch;
	struct cw_geometry layout;
	struct cw_identity identity; /* a copy that nobody else can change */
	uint64_t reaped_ms;
	uint64_t stuck_epoch; /* 1 + the epoch in which a brief wait for the lock last ran out */
	int fd;		      /* use cw_region_fd() */
	struct cw_access access;
	uid_t user; /* as whom the process opened it */
	dev_t device;
	ino_t inode;
	uint64_t search_after_ns; /* for a lost descriptor, through /proc */
	bool stacked;		  /* see cw_os_probe_locks() */
	uint64_t route, file;	  /* this process's, as in the header; 0 for a memfd */
	unsigned proofs;
	struct cw_socket sender; /* for waking watches */
	uint64_t
		channels_of; /* the member id for which watches were found to be allowed channels */
	struct cw_anchor rendezvous; /* keeps a plain name locked */
	char folder[PATH_MAX];	     /* of plain names, if a fork must look there */
	char name[PATH_MAX];
};

static inline uint64_t cw_self(const struct cw_region *r)
{
	return cw_owner(CW_OWNER_MEMBER, r->self.id);
}

static inline struct cw_context *cw_held(const struct cw_region *r, uint32_t hold)
{
	return &r->contexts[r->holds[hold].context];
}

/* Its holds. The acquire pairs with their dropping: those who had them have done reading. */
static inline uint32_t cw_count(const struct cw_context *context)
{
	return cw_acquire(&context->count) & ~CW_NAMED;
}

/* Of a context that the caller holds: see cw_hold_named(). */
static inline void cw_allow_lookups(struct cw_region *r, uint32_t context)
{
	__atomic_or_fetch(&r->contexts[context].count, CW_NAMED, __ATOMIC_SEQ_CST);
}

static inline uint64_t cw_last_member(const struct cw_region *r)
{
	return cw_load(&r->header->last_member) & CW_MEMBER_IDS;
}

static inline void *cw_bytes(const struct cw_region *r, const struct cw_context *context)
{
	return r->window + context->offset;
}

/* Put the region's name before the detail of the failure that gave @err. */
#define cw_region_failed(r, err) \
	(cw_set_error("region '%s': %s", (r)->name, cow_last_error()), (err))

/* layout.c */

uint32_t cw_hash(const void *bytes, size_t size);
/* Turn an empty file into a region. @name is its plain name, or "". */
int cw_region_format(int fd, const char *name, uint64_t limit);
/* Read and verify the part of the header that never changes. */
int cw_region_identify(int fd, struct cw_identity *identity);
/* Map the window of r->fd. */
int cw_region_map(struct cw_region *r);

/* access.c */

/* Take it from the environment unless it has a group, and check it. */
int cw_access_choose(struct cw_access *access);
/* For a new file, before it has its name. */
int cw_access_grant(const struct cw_access *access, int fd);
/* -EACCES for the file of a stranger. */
int cw_access_trust(const struct cw_access *access, int fd);
/* After opening gave -EACCES: give that, with the reason as the detail. */
int cw_access_denied(const char *path, bool writing);

/* open.c: @r starts zeroed but for its access, and is not yet a member afterwards. */

int cw_region_open(struct cw_region *r, const char *name, size_t limit, unsigned flags);
int cw_region_open_fd(struct cw_region *r, int fd, unsigned flags);
void cw_region_close(struct cw_region *r);
/* The descriptor, checked to be still the region's, or a negative errno. */
int cw_region_fd(struct cw_region *r);
/* For an inspector: cw_region_fd(), after seeing to it that the window shows what reads do. */
int cw_region_follow(struct cw_region *r);

/* route.c: all do nothing for a memfd. */

/* Once the window is mapped. */
void cw_route_find(struct cw_region *r, int fd);
/* -EXDEV if members may be alive whose locks do not show. It writes nothing. */
int cw_route_doubt(struct cw_region *r, int fd);
/* The same, but give others who are asking the time to finish. */
int cw_route_check(struct cw_region *r, int fd);
/* Before joining: as that, and make the route the members'. */
int cw_route_take(struct cw_region *r, int fd);
/* Once its entry is filled in: show other routes that this member is there. */
void cw_route_announce(struct cw_region *r);

/* probe.c */

/* Whether the window, reads of @fd, and @page, which maps its start, show the same. */
int cw_probe_coherence(struct cw_region *r, int fd, const char *page);
/* What enum cw_proof holds of a scratch file beside @fd. */
unsigned cw_probe_scratch(int fd);
/* Choose the slower way for whatever is not proved. */
void cw_probe_space(struct cw_region *r, int fd);

/* rendezvous.c */

/* The memfd of the plain name r->name, found or created. */
int cw_rendezvous_open(struct cw_region *r, size_t limit, unsigned flags);
/* Keep alive the name of a memfd that came as a descriptor, unless it is another's by now. */
int cw_rendezvous_adopt(struct cw_region *r);
/* Another anchor for the name, for a child, which then inherits it. It may stay empty. */
int cw_rendezvous_pass_on(struct cw_region *r, struct cw_anchor *anchor);
void cw_rendezvous_inherit(struct cw_region *r, struct cw_anchor *anchor);
/* Tell those who come by the name where this member serves the memfd. */
int cw_rendezvous_offer(struct cw_region *r, const struct cw_offer *offer);
/* Have others look for the members, should the name's lock be lost. */
void cw_rendezvous_distrust(struct cw_region *r);
void cw_rendezvous_witness(const struct cw_anchor *anchor);
void cw_rendezvous_leave(struct cw_region *r);
int cw_rendezvous_remove(const char *name);
/* Open the memfd with this plain name and inode through a member. */
int cw_rendezvous_reach(const char *name, uint64_t inode, int hint_pid, int flags);

/* migrate.c */

/* Before joining: bring a region of an earlier format up to this one. */
int cw_migrate(struct cw_region *r);

/* lock.c */

/* How long to wait for a lock that another member has. */
enum cw_patience {
	CW_BRIEFLY,   /* for what can be left undone. Giving up sets no detail */
	CW_PATIENTLY, /* as long as the caller's timeout allows. The detail names who is in the way
		       */
};

/* Not an error: the lock was taken over from a dead owner, so mend what it guards. */
#define CW_ORPHANED 1

int cw_mutex_contend(struct cw_region *r, uint64_t *word, enum cw_patience patience);
void cw_mutex_wake(uint64_t *word);

static inline bool cw_mutex_try(struct cw_region *r, uint64_t *word)
{
	uint64_t unlocked = 0;

	return cw_cas(word, &unlocked, r->self.id << 1);
}

/* Lock a word in the region: 0, CW_ORPHANED, or a negative errno such as -ETIMEDOUT. */
static inline int cw_mutex_lock(struct cw_region *r, uint64_t *word, enum cw_patience patience)
{
	return cw_mutex_try(r, word) ? 0 : cw_mutex_contend(r, word, patience);
}

/* A full barrier. */
static inline void cw_mutex_unlock(uint64_t *word)
{
	if (cw_unlikely(cw_swap(word, 0) & 1))
		cw_mutex_wake(word);
}

/* Of this process: those that have waited for a lock more than briefly, and still do. */
extern uint32_t cw_stalled_threads;

/* The region's lock. */
int cw_lock(struct cw_region *r, enum cw_patience patience) __attribute__((warn_unused_result));
/* The same, patiently, trying @instead meanwhile. Gives 1, and no lock, once that is true. */
int cw_lock_or(struct cw_region *r, bool (*instead)(struct cw_region *r, void *arg), void *arg);
void cw_unlock(struct cw_region *r);

/*
 * Bracket a short read of the shared structures. A member takes the lock if that is quick. Without
 * it, the reader must check every index that it follows, and learns at the end if anything changed.
 */
uint64_t cw_observe(struct cw_region *r);
bool cw_observed(struct cw_region *r, uint64_t token);

/* event.c */

/*
 * To wait: arm, check the condition again, then sleep with what arming gave. To wake: make the
 * condition true, pass a full barrier or hold the lock that the sleeper checks under, and signal.
 * Sleeping ends early and often; it gives 0, -ETIMEDOUT or -EINTR, and sets no detail.
 */
uint32_t cw_event_arm(struct cw_event *event);
int cw_event_sleep(struct cw_event *event, uint32_t armed, uint64_t deadline);
void cw_event_wake(struct cw_region *r, struct cw_event *event);

static inline bool cw_event_awaited(const struct cw_event *event)
{
	return cw_unlikely(__atomic_load_n(&event->word, __ATOMIC_SEQ_CST) & CW_EVENT_WAITERS);
}

static inline void cw_event_signal(struct cw_region *r, struct cw_event *event)
{
	if (cw_event_awaited(event))
		cw_event_wake(r, event);
}

/* Pairs with the waker's barrier: it sees this bit, or the waiter sees its change. */
static inline uint32_t cw_event_mark(struct cw_event *event, uint32_t bit)
{
	return __atomic_or_fetch(&event->word, bit, __ATOMIC_SEQ_CST);
}

/*
 * Bind a watch's socket, if possible to a channel of @event, which may be NULL. *@bit is what it
 * has to mark. One thread of a process at a time.
 */
int cw_event_bind(struct cw_region *r, const struct cw_event *event, struct cw_socket socket,
		  uint32_t *bit);
/* The futex group, one bit, of the relay threads that have a watch on @event. */
uint32_t cw_event_group(const struct cw_region *r, const struct cw_event *event);
void cw_relays_wake(struct cw_region *r, uint32_t groups);

/* section.c */

/* Begin a lock-free section, in which the lock must not be taken. False if a repair is due. */
bool cw_section_try(struct cw_region *r);
/* The same, after that repair. */
int cw_section_begin(struct cw_region *r) __attribute__((warn_unused_result));
void cw_section_end(struct cw_region *r);

/* alive.c */

/* Give @membership a new id, which is alive until cw_vacate(), exit or exec. */
int cw_come_alive(struct cw_region *r, struct cw_membership *membership);
/* Once r->self is this process's own, also by a fork, and its entry has the pid. */
void cw_settle_in(struct cw_region *r);
/* Give up this process's part in a membership. A child that has been forked keeps its own. */
void cw_vacate(struct cw_membership *membership);
/* A member's pid, if it is of this pid namespace; else 0. */
pid_t cw_member_pid(const struct cw_member *member);
/* Whether its pid has ended, which is proof of death. */
bool cw_member_vanished(const struct cw_member *member);
/* 1 if alive, 0 if dead, or a negative errno with the detail set if there is no telling. */
int cw_member_state(struct cw_region *r, uint64_t id);
/* In doubt, it is. So do not wait for this to change: ask cw_member_state(). */
bool cw_member_alive(struct cw_region *r, uint64_t id);
/* Move the dead among @memberships to the front. Gives their number, or fails as cw_member_state().
 */
int cw_keep_dead(struct cw_region *r, struct cw_membership *memberships, unsigned count);

/* member.c */

/* Take a membership: &r->self to become a member, or another for a child. */
int cw_member_join(struct cw_region *r, struct cw_membership *membership);
/* Drop all that the membership holds, and give it up. */
void cw_member_leave(struct cw_region *r, struct cw_membership *membership);
/* Make @membership, which a parent took, this process's own. */
void cw_member_inherit(struct cw_region *r, const struct cw_membership *membership);
/* Repair now what dead members have left half changed, under the lock or in sections. */
void cw_repair_if_needed(struct cw_region *r);
/* Its entry, or NULL. */
const struct cw_member *cw_member_with(const struct cw_region *r, uint64_t id);
/* Whether any member is alive. */
bool cw_any_member(struct cw_region *r);
/* Drop the holds of dead members. */
int cw_reap(struct cw_region *r, enum cw_patience patience);
/* The same, briefly, if that is cheap beside copying @size bytes. */
void cw_reap_before(struct cw_region *r, size_t size);
/* Set the detail to say that a wait ended, with @err, because member @id is @doing something. */
int cw_blame(struct cw_region *r, int err, uint64_t id, const char *doing);

/* table.c */

enum cw_urgency {
	CW_WITHIN_BUDGET,
	CW_PAST_BUDGET, /* for what must work in a full region: receiving, forking */
	CW_LAST_RESORT, /* for making room: may use the entries kept for that */
};

/* Locked: see to it that @count entries can be taken. */
int cw_table_need(struct cw_region *r, enum cw_table_id id, uint32_t count,
		  enum cw_urgency urgency);
/* Lock, with @contexts and @holds entries at hand, making room if need be. Unlocked on failure. */
int cw_enter(struct cw_region *r, uint32_t contexts, uint32_t holds, enum cw_urgency urgency);
/* The end of the entries that may be in use, also in a damaged region. */
uint32_t cw_table_top(const struct cw_region *r, enum cw_table_id id);

/* hold.c: all locked. */

/*
 * A new context like @model, and the first hold on it, which is returned. Takes an entry of each.
 */
uint32_t cw_context_create(struct cw_region *r, const struct cw_context *model, uint64_t owner);
/* Takes a hold entry. */
uint32_t cw_hold_add(struct cw_region *r, uint32_t context, uint64_t owner);
/* Drop a hold that is not a context's, and whatever only it kept alive. */
void cw_hold_drop(struct cw_region *r, uint32_t hold);

/* lockfree.c: none of these needs the lock. */

/* Another hold, for member @id, on a context that something of the caller's keeps alive. */
int cw_hold_share(struct cw_region *r, uint32_t context, uint64_t id, enum cw_urgency urgency,
		  uint32_t *hold);
/* Let @parent, which only the caller can reach, hold such a context. */
int cw_context_adopt(struct cw_region *r, uint32_t parent, uint32_t context);
/*
 * @hold is the only one on a view. If that holds just @target, make it a mere buffer, and give that
 * hold, which is now this member's. Else, or if a repair is due, 0.
 */
uint32_t cw_view_open(struct cw_region *r, uint32_t hold, uint32_t target);
/*
 * Drop one of this member's holds. It never waits for long. @keep is offered each hold that was the
 * last on a buffer or on an emptied view, and gives true if it has taken it over. It may be NULL.
 */
void cw_drop_or_keep(struct cw_region *r, uint32_t hold, bool (*keep)(void *arg, uint32_t hold),
		     void *arg);

static inline void cw_drop(struct cw_region *r, uint32_t hold)
{
	cw_drop_or_keep(r, hold, NULL, NULL);
}

/* alloc.c */

struct cw_request {
	size_t size;
	enum cw_kind kind;
	unsigned flags; /* COW_ZERO, COW_PINNED, COW_SHARED, COW_SPARSE */
	/* Room for more holds of a small size, to be given as spares if they are at hand. */
	uint32_t *spares;
	uint32_t spare_count; /* in: wanted; out: given */
};

/* A new context with bytes, held by this member. */
int cw_allocate(struct cw_region *r, struct cw_request *request, uint32_t *hold);

extern const uint16_t cw_class_size[CW_CLASSES];

static inline unsigned cw_class_of(const struct cw_region *r, size_t size)
{
	return r->class_of[(size + CW_ALIGN - 1) / CW_ALIGN];
}

/* Bytes that a context takes up. */
static inline uint64_t cw_footprint(const struct cw_context *context)
{
	if (context->slab)
		return cw_class_size[context->slot_class % CW_CLASSES];
	return context->kind == CW_PIN ? 0 : context->pages * CW_PAGE;
}

/* pin.c */

/*
 * Keep the blocks under a range of a held buffer from being punched, even after the buffer's end,
 * until *@hold is dropped or this member dies. -ENOTSUP if one of them has been.
 */
int cw_pin(struct cw_region *r, uint64_t offset, uint64_t size, uint32_t *hold);
/* Whether any block under these bytes is out of use until it has been punched. */
bool cw_exposed(const struct cw_region *r, uint64_t offset, uint64_t size);
/* Locked: whether it is a pin, or a buffer in a block that has one. */
bool cw_under_pin(const struct cw_region *r, const struct cw_context *context);
/* Locked, before any such hold is dropped: mark where a @dead member's device may still write. */
void cw_expose_buffers(struct cw_region *r, uint64_t dead);

/* spare.c */

static inline void cw_mark(struct cw_marks *marks, uint32_t hold)
{
	uint32_t group = hold / CW_MARK_GROUP;
	uint64_t *word = &marks->words[group / 64 % CW_MARK_WORDS], bit = UINT64_C(1) << group % 64;

	if (cw_unlikely(!(__atomic_load_n(word, __ATOMIC_SEQ_CST) & bit)))
		__atomic_or_fetch(word, bit, __ATOMIC_SEQ_CST);
}

/* Turn this member's only hold on a buffer into a spare. */
static inline void cw_spare_put(struct cw_region *r, uint32_t hold)
{
	/* Pairs with the swap of whoever takes it, for the last reads of the bytes. */
	cw_release(&r->holds[hold].owner, cw_owner(CW_OWNER_SPARE, r->self.id));
	CW_POINT("spare.put");
	cw_mark(&r->header->spares, hold);
}

/* The same for a large one, which any member can reuse. False if there are enough of those. */
bool cw_large_spare_put(struct cw_region *r, uint32_t hold);
/* This member's hold on a large spare of just so many pages, or 0. */
uint32_t cw_large_spare_take(struct cw_region *r, uint32_t pages);
/* Drop those of @holds that are still this member's spares. */
void cw_spares_drop(struct cw_region *r, const uint32_t *holds, unsigned count);

/*
 * Take a spare back, unless somebody took it away. The entry may since have become another of this
 * member's spares, so check its size.
 */
static inline bool cw_spare_take(struct cw_region *r, uint32_t hold)
{
	uint64_t spare = cw_owner(CW_OWNER_SPARE, r->self.id);
	bool taken = cw_cas(&r->holds[hold].owner, &spare, cw_self(r));

	CW_POINT("spare.taken");
	return taken;
}

/* reclaim.c */

#define CW_TICK_MS 250

void cw_tick_now(struct cw_region *r, uint64_t now_ms);

/* Whether it is time for the chores that a daemon would do. */
static inline bool cw_tick_due(const struct cw_region *r, uint64_t now_ms)
{
	return cw_unlikely(now_ms - cw_load(&r->header->tick_ms) >= CW_TICK_MS);
}

/* Reap, and let warm memory decay, if no member has for a while. */
static inline void cw_tick(struct cw_region *r)
{
	uint64_t now_ms = cw_os_wall_ms();

	if (cw_tick_due(r, now_ms))
		cw_tick_now(r, now_ms);
}

/* cw_unlock() after dropping holds: also punches trash, and warm memory over the cap. */
void cw_leave(struct cw_region *r);
/* Make the large spares warm memory, and give back what is over the cap, if the lock can be had. */
void cw_keep_to_cap(struct cw_region *r);
/* Reap, take away all spares, and give back all that is free. */
int cw_trim(struct cw_region *r);
/* Give back whole blocks of a context that nobody can see, whose sole holder is the caller. */
void cw_punch_held(struct cw_region *r, uint32_t hold, uint64_t offset, uint64_t size);

/* ticket.c */

/* Make one of this member's holds a ticket's. */
int cw_ticket_issue(struct cw_region *r, uint32_t hold, uint64_t scope, cow_ticket *out);
/* Make the ticket's hold this member's. */
int cw_ticket_redeem(struct cw_region *r, const cow_ticket *ticket, uint32_t *hold);
/* Undo cw_ticket_redeem(): the ticket is good again, unless its scope closed meanwhile. */
void cw_ticket_restore(struct cw_region *r, const cow_ticket *ticket);
int cw_scope_open(struct cw_region *r, uint64_t *scope);
int cw_scope_close(struct cw_region *r, uint64_t scope);

/* name.c */

struct cw_binding {
	enum cow_name_kind kind;
	uint32_t context; /* which the caller holds */
	uint64_t size;
	bool exclusive; /* -EEXIST if the name is published */
};

int cw_name_bind(struct cw_region *r, const char *name, const struct cw_binding *binding);
/* A new hold on the name's value if its version is above *@version, else -ENOENT. */
int cw_name_get(struct cw_region *r, const char *name, enum cow_name_kind kind, uint64_t *version,
		uint32_t *hold);
/*
 * Reserve a name until it is bound or *@hold is dropped. -EEXIST if it is published; -EBUSY if it
 * is claimed, by member *@claimer.
 */
int cw_name_claim(struct cw_region *r, const char *name, uint32_t *hold, uint64_t *claimer);
/* Set the detail for a name that is not published, and give -ENOENT. */
int cw_name_missing(const struct cw_region *r, const char *name);
int cw_name_remove(struct cw_region *r, const char *name);
/* -EINVAL or -ENAMETOOLONG if nothing can have this name. */
int cw_name_check(const struct cw_region *r, const char *name);
/* Whether cw_name_get() of a buffer would give anything but -ENOENT. It needs no lock. */
bool cw_name_newer(struct cw_region *r, const char *name, uint64_t version);
/* Signalled when the name is bound or unclaimed. */
struct cw_event *cw_name_event(struct cw_region *r, const char *name);
/* While observing: the context that a published name holds, or 0. */
uint32_t cw_name_value(struct cw_region *r, const char *name);
/* From anywhere: that context and its version, of one instant. */
uint32_t cw_name_publication(struct cw_region *r, const char *name, uint64_t *version);
/* While observing: the version of a name, or 0. */
uint64_t cw_name_version(struct cw_region *r, const char *name);
int cw_name_list(struct cw_region *r, int (*each)(const struct cow_name_info *info, void *arg),
		 void *arg);

/* twin.c */

/* A hold on the twin with @model's key and size, found or else made like it; and its buffer. */
int cw_twin_open(struct cw_region *r, const struct cw_twin *model, uint32_t *hold, uint32_t *pages);
/* With the twin locked: take memory for the part of its buffer between these offsets in the file.
 */
int cw_twin_back(struct cw_region *r, const struct cw_twin *twin, const struct cw_context *pages,
		 uint64_t from, uint64_t to);

/* check.c, stat.c */

int cw_check(struct cw_region *r);
/* Before joining a region that had no member just now: refuse it if it is damaged. */
int cw_check_idle(struct cw_region *r);
/* Whether a context's bytes lie inside a pool, so that they are safe to read. */
bool cw_context_in_bounds(const struct cw_region *r, const struct cw_context *context);
int cw_stat(struct cw_region *r, enum cow_stat which, uint64_t *out);

#endif
