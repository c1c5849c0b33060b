/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Looking at a region from outside: who holds what. Include <cowshm.h>.
 *
 * These calls need a region that was opened with COW_INSPECT, and give -EINVAL for any other. They
 * take no lock and hold nothing, so they work while a member is stopped, and no member notices.
 *
 * The library makes the structs that a survey points to, and later releases may add fields at their
 * ends. They are valid until the survey is freed. One thread at a time may use a survey.
 */
#ifndef COWSHM_INSPECT_H
#define COWSHM_INSPECT_H

#include <cowshm/checkpoint.h>

/* A private copy of a region's members, objects and names. */
typedef struct cow_survey cow_survey;

struct cow_survey_info {
	size_t members, objects, names;
	size_t damaged; /* entries that were left out because they made no sense */
	bool still; /* nothing changed during the survey; else entries may be missing or stale */
	uint64_t clones; /* holders of buffers and snapshots, beyond the first of each */
	uint64_t saved;	 /* bytes of a copy for each of those, names and tickets included */
	size_t twins;	 /* copies that merged memory is mapped from: see <cowshm/merge.h> */
};

/* An attached process. */
struct cow_member {
	size_t index;		/* for cow_survey_member() */
	uint64_t id;		/* never reused in this region */
	uint64_t joined;	/* in seconds since 1970 */
	uint64_t pid_namespace; /* the inode of its /proc/self/ns/pid */
	int pid;		/* in that namespace; 0 for a child that is still being forked */
	bool alive;		/* else the next reaping takes away all that it holds */
	bool has_lock;		/* it is inside the region's lock */
	const char *command;	/* its name when it joined */
	uint64_t unmerged; /* bytes of its large blocks that `cowshm run --merge` has not merged */
	int unmerged_why; /* an enum cow_unmerged, for most of them; else unknown to this release */
};

enum cow_object_kind {
	COW_OBJECT_BUFFER,
	COW_OBJECT_SNAPSHOT, /* a buffer, its base, with some pages changed */
	COW_OBJECT_QUEUE,
	COW_OBJECT_COUNTS,
	COW_OBJECT_TOPIC,
};

/* Something that takes up memory, and lives while it has a holder. */
struct cow_object {
	uint32_t id; /* another object may get it once this one is gone */
	enum cow_object_kind kind;
	uint32_t holders;
	uint16_t flags; /* those of COW_PINNED, COW_SHARED and COW_SPARSE that hold for it */
	bool locked;	/* a member has registered some of its pages with a GPU */
	bool filling;	/* it is still being allocated */
	uint64_t born;	/* in seconds since 1970 */
	uint64_t size;
	uint64_t memory; /* bytes taken up; snapshots divide the pages that they share */
	uint64_t offset; /* in the region's file; of a snapshot, where it starts in its base */
	const struct cow_object *base; /* of a snapshot, else NULL */
	const char *name;	       /* one of its names, or NULL */
};

enum cow_holder_kind {
	COW_HOLDER_MEMBER,
	COW_HOLDER_NAME,
	COW_HOLDER_TICKET,
	COW_HOLDER_QUEUE, /* or a topic */
	COW_HOLDER_SNAPSHOT,
};

/* What keeps an object alive. All handles of one process count as one holder. */
struct cow_holder {
	enum cow_holder_kind kind;
	uint32_t count;			 /* of tickets, or of items in the queue; else 1 */
	const struct cow_member *member; /* of COW_HOLDER_MEMBER, else NULL */
	const struct cow_object *object; /* the queue, topic or snapshot, else NULL */
	const char *name;		 /* of COW_HOLDER_NAME, else NULL */
};

/* A published name. */
struct cow_binding {
	const char *name;
	uint64_t version;
	uint64_t size;			 /* as in struct cow_name_info */
	const struct cow_object *object; /* of which the name may hold only a part */
};

/**
 * cow_survey_take() - Survey a region. The caller frees the survey, which keeps the region open.
 *
 * It takes time and private memory in proportion to the objects. Released buffers that a member
 * keeps for reuse are not among them.
 *
 * Return: 0, -ENOMEM, or -EUCLEAN if the region's tables cannot be read.
 */
COW_API int cow_survey_take(cow_region *region, cow_survey **out);

/**
 * cow_survey_free() - Free a survey. NULL is ignored.
 */
COW_API void cow_survey_free(cow_survey *survey);

/**
 * cow_survey_totals() - What a survey found, in all.
 */
COW_API const struct cow_survey_info *cow_survey_totals(const cow_survey *survey);

/**
 * cow_survey_member() - Member @index, in the order of joining; NULL past the last.
 */
COW_API const struct cow_member *cow_survey_member(const cow_survey *survey, size_t index);

/**
 * cow_survey_object() - Object @index, in the order of their ids; NULL past the last.
 */
COW_API const struct cow_object *cow_survey_object(const cow_survey *survey, size_t index);

/**
 * cow_survey_binding() - Name @index, in no order; NULL past the last.
 */
COW_API const struct cow_binding *cow_survey_binding(const cow_survey *survey, size_t index);

/**
 * cow_survey_holder() - Holder @index of an object, in the order of kinds; NULL past the last.
 *
 * Whatever holds a bundle or a ragged tensor is also a holder of its items or offsets.
 */
COW_API const struct cow_holder *cow_survey_holder(const cow_survey *survey,
						   const struct cow_object *object, size_t index);

/**
 * cow_survey_describe() - Describe a buffer or a snapshot, as cow_peek() does.
 * @binding: the name whose description is wanted, or NULL for that of any name, ticket or queue
 *           item. An object that only members hold is plain bytes: their descriptions are private.
 *
 * The description is read from the region now.
 *
 * Return: 0, or -EUCLEAN if it is damaged or has gone since the survey.
 */
COW_API int cow_survey_describe(cow_survey *survey, const struct cow_object *object,
				const struct cow_binding *binding, struct cow_summary *out);

/**
 * cow_survey_changes() - Call @each, in order, for the ranges in which a snapshot hides its base.
 *
 * Any other object has none. The ranges are read from the region now.
 *
 * Return: 0, -ENOMEM, -EUCLEAN as cow_survey_describe(), or the first value other than 0 that
 * @each returned.
 */
COW_API int cow_survey_changes(cow_survey *survey, const struct cow_object *object,
			       int (*each)(size_t offset, size_t size, void *arg), void *arg);

enum cow_extent_use {
	COW_EXTENT_COMMITTED, /* taken from the system; the other extents lie over these */
	COW_EXTENT_EXCLUSIVE, /* bytes with one holder */
	COW_EXTENT_SHARED,    /* bytes with several */
	COW_EXTENT_CHANGED,   /* the changed pages of snapshots */
	COW_EXTENT_SPARE,     /* released, and kept by a member for reuse */
	COW_EXTENT_RECORDS,   /* names, descriptions, queues and counts */
};

/* A range of one of a region's two pools. */
struct cow_extent {
	enum cow_extent_use use;
	bool pinned;	       /* in the COW_PINNED pool */
	uint64_t offset, size; /* within the pool */
	uint64_t file_offset;  /* where it starts in the region's file */
	/* The buffer whose bytes these are, or whose snapshots' changed pages; else NULL. */
	const struct cow_object *buffer;
};

/**
 * cow_survey_extents() - Call @each, in no order, for all that a region's space is used for.
 *
 * Return: 0, or the first value other than 0 that @each returned.
 */
COW_API int cow_survey_extents(const cow_survey *survey,
			       int (*each)(const struct cow_extent *extent, void *arg), void *arg);

/**
 * cow_peek_bytes() - Copy @size bytes from @offset of what @name holds, without holding it.
 * @stamp: 0 at first. The call sets it, and later calls with it read the same publication or fail.
 *         To match cow_peek() with the bytes, get a stamp before it with a @size of 0.
 *
 * The bytes are all of one publication, whatever members do meanwhile. Those of a COW_SHARED buffer
 * are as its writers have them at the time.
 *
 * Return: 0, -ENOENT, -EPROTOTYPE if the name is not a buffer's, -ERANGE if the bytes are not all
 * inside it, -ESTALE if it was published anew or removed, -ENOMEM, or -EUCLEAN. After an error
 * the bytes at @to are unspecified.
 */
COW_API int cow_peek_bytes(cow_region *region, const char *name, uint64_t *stamp, size_t offset,
			   size_t size, void *to);

/**
 * cow_peek_copy() - cow_lookup_newer() for a region that is open with COW_INSPECT.
 * @into: a region that this process is a member of, which gets the copy.
 *
 * It copies one publication whole, with its description and all that is attached, and needs only
 * the right to read the file. It looks for a newer one every 10 ms.
 *
 * Return: 0, -ETIMEDOUT, -EINTR, -EPROTOTYPE, -EUCLEAN, as cow_alloc(), or -ESTALE if the name was
 * published anew during each of 100 tries.
 */
COW_API int cow_peek_copy(cow_region *region, const char *name, uint64_t *version, int timeout_ms,
			  cow_region *into, cow_buf **out);

/* What the library has found out about this process's machine, kernel and cgroup. */
struct cow_platform {
	const char *simd;	 /* the copy kernels in use: "avx512", "avx2" or "portable" */
	const char *dirty_pages; /* how written pages are found: "scan", "pagemap" or "compare" */
	uint64_t memory;	 /* the machine's bytes or the cgroup's limit, whichever is less */
	uint64_t processors;	 /* the affinity mask's or the cgroup's quota, whichever is less */
	uint64_t mappings;	 /* vm.max_map_count */
	uint64_t page_size;	 /* the kernel's */
	/* What keeps the lock that says a member lives: "mapping", "poll", or "none" if unknown. */
	const char *lock_keeper;
	uint64_t reserved[9];
};

/**
 * cow_platform_probe() - Find out which paths the library takes here. It needs no region.
 */
COW_API int cow_platform_probe(struct cow_platform *out);

#endif
