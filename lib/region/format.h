/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The shared format, version 2. Every struct here lives in the region's file, is seen by all
 * members, and holds offsets and indices, never addresses. Index 0 of a table is "none".
 *
 * Each field is one of:
 *   fixed    written once, before anybody else can see the region;
 *   truth    changed by single stores, in an order that leaves sense wherever a process dies;
 *   derived  changed under the lock or in a section, and rebuilt from the truth by repair;
 *   hint     may be stale or lost, so whoever follows it checks what it finds.
 */
#ifndef CW_REGION_FORMAT_H
#define CW_REGION_FORMAT_H

#include "os/util.h"

#define CW_MAGIC "cowshm\r\n"
#define CW_FORMAT_VERSION 2

#define CW_PLAIN_NAME_MAX 200
/* Page numbers have 32 bits, and a pool spans twice the budget. */
#define CW_LIMIT_MAX (UINT64_C(4) << 40)
#define CW_MEMBERS_MAX 4096
/* A context's index shares 64 bits with a position or a serial number. */
#define CW_CONTEXT_BITS 26

#define CW_BLOCK_PAGES (CW_HUGE / CW_PAGE)
#define CW_BLOCK_WORDS (CW_HUGE / CW_PAGE_MIN / 64)
#define CW_SLAB_SIZE ((size_t)64 << 10)
#define CW_SLAB_PAGES (CW_SLAB_SIZE / CW_PAGE)
#define CW_SMALL_MAX ((size_t)16 << 10)
#define CW_ALIGN 64
#define CW_CLASSES 44
#define CW_NAME_EVENTS 64
#define CW_LARGE_SPARES 64
/* The part of cw_header.last_member that is an id. migrate.c sets the bits above. */
#define CW_MEMBER_IDS ((UINT64_C(1) << 52) - 1)

enum cw_pool {
	CW_POOL_PLAIN,
	CW_POOL_PINNED,
	CW_POOLS
};

enum cw_table_id {
	CW_MEMBERS,
	CW_CONTEXTS,
	CW_HOLDS,
	CW_SLABS,
	CW_BLOCKS,			   /* one table for each pool */
	CW_BUCKETS = CW_BLOCKS + CW_POOLS, /* derived: from entry 0 on, the first name of a chain */
	CW_TABLES,
};

struct cw_table {
	uint32_t backed;     /* truth: entries that have memory behind them */
	uint32_t top;	     /* truth: entries from here on are unused */
	uint32_t first_free; /* derived: entries for the lock's holder. Members have no such list */
	uint32_t free_count; /* derived */
};

/* Where to look in the table of holds: a bit for each group of them, modulo the number of bits. */
#define CW_MARK_GROUP 64
#define CW_MARK_WORDS 64

struct cw_marks {
	uint64_t words[CW_MARK_WORDS];
};

/* Something to wait for. Waiters also look on a timer, since a waker can die before it wakes. */
struct cw_event {
	uint32_t word; /* hints: who may be waiting, and above that a count of wakings */
};

#define CW_EVENT_SLEEPER 0x1U	   /* threads asleep on the word */
#define CW_EVENT_RELAY 0x2U	   /* watches that have no channel */
#define CW_EVENT_CHANNELS 0x3fffcU /* a watch each */
#define CW_EVENT_WAITERS (CW_EVENT_SLEEPER | CW_EVENT_RELAY | CW_EVENT_CHANNELS)

/* All derived. */
struct cw_pool_state {
	uint32_t backed_blocks;
	uint32_t warm_blocks; /* backed, with no page in use and no pin */
	uint32_t used_pages;
	uint32_t partial[CW_CLASSES]; /* slabs with a free slot */
};

/* All fixed. The position and size of everything else follow from the limit. */
struct cw_identity {
	char magic[8];
	uint32_t version;
	uint32_t checksum; /* of what follows */
	uint8_t id[16];	   /* random */
	uint64_t limit;
	char name[212];	    /* the plain name; empty in a file region */
	uint32_t page_size; /* of its creator's kernel; 0 stands for 4,096 */
};

/* What a file system has been seen to do. */
enum cw_proof {
	CW_RESERVES = 1 << 0, /* fallocate takes space */
	CW_PUNCHES = 1 << 1,  /* a punched range reads as zeros */
	CW_ALL_PROOFS = CW_RESERVES | CW_PUNCHES,
};

struct cw_header {
	_Alignas(4096) struct cw_identity identity;

	/* Read often, written seldom. */
	_Alignas(64) uint64_t tick_ms;
	uint64_t settings[6]; /* by enum cow_setting */
	uint32_t unclean;     /* truth: a cold block may not read as zeros */
	struct cw_event freed;

	_Alignas(64) uint64_t lock; /* 0, or the owner's member id << 1 | whether anybody sleeps */
	uint64_t epoch;		    /* how often the lock was taken, for those who only look */
	uint64_t serial;	    /* truth: the last number given to a ticket or a scope */
	uint64_t version_floor;	    /* truth: the highest version that a removed name had */
	uint32_t trash;		    /* derived: contexts that wait to be punched */
	uint32_t in_transit;	    /* derived: contexts being filled or punched, trash included */
	uint32_t names;		    /* derived: claims included */
	uint32_t any_dropped;	    /* derived: whether @dropped has a mark */

	_Alignas(64) struct cw_table tables[CW_TABLES];
	struct cw_pool_state pools[CW_POOLS];

	_Alignas(64) uint64_t last_member; /* truth: ids are never reused */
	uint64_t copied, reaped, repairs;  /* for statistics only */
	struct cw_event published[CW_NAME_EVENTS];

	/* All from here on is zero in format 1. */

	/* Of a file region: see route.c. Zero if no member has recorded them. */
	uint64_t route;	 /* truth: a hash of how members reach the file << 16 | a count of joins */
	uint64_t file;	 /* truth: a hash of the boot and the file's birth << 1 | stacked */
	uint64_t proofs; /* a hint: the hash of a route << 16 | enum cw_proof */
	uint64_t frail;	 /* truth: the last member of this route whose lock hangs on a descriptor */

	/* Truth: no section may begin, and the lock's taker repairs. */
	_Alignas(64) uint32_t frozen;
	uint32_t reap_next;	/* hint: the batch at which the last reaping ran out of time */
	uint64_t stuck_section; /* hint: of the member that kept the last freeze from its repair */

	/* For those who read names without the lock: see bucket.c and name.c. */
	_Alignas(64) uint64_t relinks; /* rises when a name leaves a chain; odd while one is cut */
	uint64_t replacing;	       /* derived: the publication that is under way, or 0 */

	_Alignas(64) uint64_t free_holds; /* derived: a count of changes << 32 | the first */
	_Alignas(64) uint64_t large_spares[CW_LARGE_SPARES]; /* hints: pages << 32 | hold, or 0 */
	struct cw_marks spares, spares_before;		     /* hints */
	struct cw_marks dropped;			     /* derived */

	_Alignas(64) uint32_t relayed; /* hint: a count, on which relay threads sleep */
};

#define CW_UNMERGED_REASONS 16

/* A member is alive while the file's byte at offset @id is locked. */
struct cw_member {
	uint64_t id;	  /* truth: 0 if the entry is free */
	uint64_t network; /* hint: 0, or the namespace in which its watches may have channels */
	/* For people only. */
	uint64_t joined_ms;
	uint32_t pid_namespace;
	uint32_t warm_pages; /* hint: freed memory that its allocator keeps */
	uint32_t pid;
	char command[16];
	uint32_t unmerged; /* pages * CW_UNMERGED_REASONS + an enum cow_unmerged */
	/* Truth: its lock-free sections so far << 32 | how many it is in. */
	uint64_t sections;
};

enum cw_kind {
	CW_FREE,
	CW_BUFFER,  /* bytes */
	CW_VERSION, /* a base buffer with runs of other pages over it */
	CW_CHUNK,   /* the pages of such runs */
	CW_VIEW,    /* part of a buffer or version, and its description */
	CW_NAME,    /* a struct cw_name, holding its value */
	CW_SCOPE,   /* no bytes; holds the tickets issued in it */
	CW_QUEUE,   /* holds its items */
	CW_COUNTS,
	CW_PIN,	  /* owns no bytes; keeps the blocks of its range from being punched */
	CW_TRASH, /* an extent on its way back to the system */
	CW_TOPIC, /* a struct cw_topic; holds its items */
	CW_KINDS,
};

enum cw_context_flags {
	CW_HOLEY = 1 << 0,	   /* its whole blocks may lack memory: punch them before reuse */
	CW_FILLING = 1 << 1,	   /* its holder is backing it */
	CW_WRITE_THROUGH = 1 << 2, /* COW_SHARED */
	CW_TWIN = 1 << 3,	   /* a CW_BUFFER whose bytes are a struct cw_twin */
	CW_EXPOSED = 1 << 4,	   /* it lies in an exposed block: never a spare */
};

/* In cw_context.count: it is or was in a name or a topic, so a reader may count a hold on it. */
#define CW_NAMED (1U << 31)

/* One version of some bytes. It lives while any hold refers to it. */
struct cw_context {
	uint8_t kind;	    /* truth: stored last at birth and at death */
	uint8_t flags;	    /* truth */
	uint8_t pool;	    /* truth */
	uint8_t slot_class; /* truth, if @slab */
	uint32_t count;	 /* derived: its holds. Never too low, so it can be read without the lock */
	uint64_t offset; /* truth: in the file */
	uint64_t size;	 /* truth; a scope's serial number */
	uint32_t pages;	 /* truth: of its extent, or 0 */
	uint32_t slab;	 /* truth: that has its slot, or 0 */
	uint32_t children; /* derived: the holds that it owns as CW_OWNER_CONTEXT */
	uint32_t next;	   /* derived: free, trash, or in a name's bucket */
	uint32_t keeper;   /* derived: the one hold on a name or a scope */
	uint32_t born;	   /* for people only: seconds since 1970 */
};

/* The top 3 bits of a hold's owner. The rest is as noted. */
enum cw_owner_tag {
	CW_OWNER_NONE,
	CW_OWNER_MEMBER,  /* member id */
	CW_OWNER_SPARE,	  /* member id: released and cached, and anybody may take it away */
	CW_OWNER_REGION,  /* 0: a published name */
	CW_OWNER_CONTEXT, /* context index */
	CW_OWNER_TICKET,  /* serial number: the generation that makes a stale ticket an error */
	CW_OWNER_ITEM,	  /* position << CW_CONTEXT_BITS | the queue's or topic's context */
	CW_OWNER_DROPPED, /* member id: let go of, for the lock's next holder to drop */
	CW_OWNER_TAGS,
};

#define CW_OWNER_SHIFT 61

static inline uint64_t cw_owner(enum cw_owner_tag tag, uint64_t value)
{
	return (uint64_t)tag << CW_OWNER_SHIFT | (value & ((UINT64_C(1) << CW_OWNER_SHIFT) - 1));
}

static inline enum cw_owner_tag cw_owner_tag(uint64_t owner)
{
	return (enum cw_owner_tag)(owner >> CW_OWNER_SHIFT);
}

static inline uint64_t cw_owner_value(uint64_t owner)
{
	return cw_owner(CW_OWNER_NONE, owner);
}

/* Whether it ends with the member that cw_owner_value() gives. */
static inline bool cw_owner_is_member(uint64_t owner)
{
	enum cw_owner_tag tag = cw_owner_tag(owner);

	return tag == CW_OWNER_MEMBER || tag == CW_OWNER_SPARE || tag == CW_OWNER_DROPPED;
}

/* The context in an owner, or in a scope's id. */
static inline uint32_t cw_low_context(uint64_t value)
{
	return value & ((1U << CW_CONTEXT_BITS) - 1);
}

/*
 * A reference, and the only kind. Making and dropping one needs the lock or a lock-free section.
 * Moving one between members, spares and queues is one store to @owner: no count changes.
 */
struct cw_hold {
	uint64_t owner;	  /* truth: 0 if the entry is free */
	uint32_t context; /* truth */
	uint32_t link;	  /* a ticket's scope, which is truth; else derived: sibling or free */
};

/* Equal slots for small contexts. It exists while a context names it. */
struct cw_slab {
	uint64_t offset;    /* truth */
	uint8_t pool;	    /* truth */
	uint8_t slot_class; /* truth */
	uint16_t taken;	    /* derived, as is the rest; 0 if the entry is free */
	uint32_t next, previous;
	uint32_t reserved[3];
	uint64_t used[CW_SLAB_SIZE / CW_ALIGN / 64];
};

/* Free pages in a range of blocks: at its start, at its end, and the longest run. */
struct cw_span {
	uint32_t head, tail, longest;
};

/* Which free pages count. */
enum cw_view {
	CW_VIEW_BACKED,
	CW_VIEW_ANY,
	CW_VIEWS
};

/* 2 MiB of a pool: the unit in which memory is taken from the system and given back. */
struct cw_block {
	uint16_t backed;  /* truth: charged to the budget; has memory unless a CW_HOLEY covers it */
	uint16_t exposed; /* truth: a dead member's device may write here until it is punched */
	uint32_t pins;	  /* derived, as is the rest */
	uint64_t idle_since_ms;
	struct cw_span leaf[CW_VIEWS];
	/* Of the range of blocks, a power of two of them, whose upper half starts with this one. */
	struct cw_span node[CW_VIEWS];
	uint64_t used[CW_BLOCK_WORDS]; /* a bit for each page */
};

/* The bytes of a CW_NAME. It is published once its keeper is the region's, and claimed before. */
struct cw_name {
	uint64_t version; /* truth */
	uint64_t size;	  /* for people only: of its value */
	uint32_t hash;
	uint32_t kind; /* truth: enum cow_name_kind */
	char text[];   /* ends with a zero byte */
};

/* A user of a topic is its member's id above this many bits of enum cw_use. */
#define CW_USE_BITS 2
#define CW_TOPIC_USERS 4096

enum cw_use {
	CW_JOINING,
	CW_PUBLISHING,
	CW_WAITED_FOR, /* a subscription with COW_WAIT */
	CW_DROPPING,
};

struct cw_topic_user {
	uint64_t state; /* truth: 0 if the entry is free */
	/* Of a subscription, which alone writes them. */
	uint64_t cursor;  /* truth: it wants no item before this position */
	uint64_t depth;	  /* fixed while it lasts */
	uint64_t dropped; /* for people only: before @cursor */
};

/* The item at position p is in slot p modulo their number. */
struct cw_topic_slot {
	uint64_t turn; /* p + 1, once subscribers may look */
	uint64_t tag;
	uint32_t hold; /* the topic has the item while this hold's owner is CW_OWNER_ITEM of p */
	uint32_t reserved[3];
};

/* The bytes of a CW_TOPIC. Its slots number the least power of two that is not below @capacity. */
struct cw_topic {
	uint32_t capacity; /* fixed */
	uint32_t history;  /* truth */
	uint32_t top;	   /* truth: users from here on are free */
	uint32_t reserved;
	uint64_t changes;   /* rises after a user has come or gone */
	uint64_t opened;    /* truth: publishers so far */
	uint64_t cut_short; /* truth: what @opened was when a publisher last died */
	struct cw_event room, item;

	_Alignas(64) uint64_t lock; /* of the publishers */
	uint64_t tail;		    /* the position of the next item, or of one just published */

	_Alignas(64) uint64_t oldest; /* a hint, never too high: it has no item before this */

	_Alignas(64) struct cw_topic_user users[CW_TOPIC_USERS];
	struct cw_topic_slot slots[];
};

#define CW_TICKET_MAGIC "cowtkt1"

/* The bytes of a cow_ticket, which travel outside the region. */
struct cw_ticket {
	char magic[8];
	uint8_t region[16];
	uint64_t serial;
	uint64_t scope;
	uint32_t hold;
	uint8_t reserved[16];
	uint32_t checksum;
};

/* What a name's file says. libcowshm 0.1 knows the first two. */
struct cw_record {
	uint64_t inode; /* of the memfd */
	int64_t pid;	/* where to look first */
	uint64_t route; /* if all who joined came by one: its device, plus @inode */
};

/* After the record, in the same file: offer N is that of the member in entry N. All hints. */
struct cw_offer {
	uint64_t address; /* of its process's socket, or 0 */
	uint64_t key[2];  /* random: what to send there */
	uint64_t reserved;
};

/*
 * A twin: a copy of some process's block of memory, which others with the same bytes map instead of
 * keeping their own. This record holds the CW_BUFFER that has the pages, so that no user of those
 * is ever their sole holder while the twin can be found. Pages are numbered as in the block.
 */
struct cw_twin {
	uint64_t key;	 /* fixed: a hash of one page and its number. It only says where to look */
	uint64_t lock;	 /* as the header's; held while adding pages */
	uint32_t pages;	 /* fixed: of the block */
	uint32_t first;	 /* fixed: the first that the twin has */
	uint32_t start;	 /* fixed: where that is in the buffer */
	uint32_t filled; /* truth: the pages from @first up to here are written, and never change */
};

_Static_assert(sizeof(struct cw_twin) == 32, "the format is fixed");
_Static_assert(sizeof(struct cw_offer) == 32 && sizeof(struct cw_record) <= 32, "offers fit");
_Static_assert(sizeof(struct cw_identity) == 256, "the format is fixed");
_Static_assert(sizeof(struct cw_header) == 4096, "the format is fixed");
_Static_assert(sizeof(struct cw_member) == 64, "the format is fixed");
_Static_assert(sizeof(struct cw_context) == 48, "the format is fixed");
_Static_assert(sizeof(struct cw_hold) == 16, "the format is fixed");
_Static_assert(sizeof(struct cw_slab) == 160, "the format is fixed");
_Static_assert(sizeof(struct cw_block) == 128, "the format is fixed");
_Static_assert(sizeof(struct cw_topic_slot) == 32, "the format is fixed");
_Static_assert(sizeof(struct cw_topic) == 192 + 32 * CW_TOPIC_USERS, "the format is fixed");

#endif
