/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Mapped buffers, and their snapshots: copy-on-write by pages, under a pointer that never moves.
 *
 * A handle that cow_map() has been called on has a mapping of its own over its proxy's pages. While
 * it is their sole holder the mapping is shared, and stores go to the region. From its first
 * snapshot on it is private: the kernel copies each page that is written, and the pages beneath,
 * the base, belong to the snapshots. Each later snapshot is a version: that base, and copies of the
 * changed pages.
 *
 * All that is declared here runs with fork blocked, unless it says otherwise.
 */
#ifndef CW_MAPPING_MAPPING_H
#define CW_MAPPING_MAPPING_H

#include <pthread.h>

#include "buffer/alias.h"

/* Snapshots that a writer keeps track of. While an older one lives, nothing is written back. */
#define CW_TRACKED_MAX 64

/* What a private mapping's last snapshot was made of. */
struct cw_history {
	struct cw_proxy *base; /* NULL if the next snapshot has to be a flat copy */
	uint32_t base_page;    /* where the mapping starts in the base */
	uint32_t latest_page;  /* and in the last of the versions */
	bool may_write_back;   /* all versions are this mapping's own */
	uint64_t generation;
	uint64_t written_back; /* chunks up to this generation are in the base too */
	unsigned count;
	struct cw_proxy *versions[CW_TRACKED_MAX]; /* oldest first */
};

enum cw_mapping_state {
	CW_IN_HEAP,   /* private memory from malloc: sharing copies it */
	CW_ANONYMOUS, /* the same, but mapped */
	CW_IN_PLACE,  /* in the window or an alias, which cannot be switched: sharing copies it */
	CW_MAPPED_SHARED,  /* MAP_SHARED, while the handle is the sole holder */
	CW_MAPPED_PRIVATE, /* MAP_PRIVATE */
};

/* A block that parts from its twin more often than this stays private from there on. */
#define CW_TWINS_MAX 8

/* The twins whose pages lib/merge has put in a mapping. */
struct cw_merged {
	unsigned count;
	unsigned mappings; /* of the kernel's, that this has taken */
	unsigned covered;  /* of those, that the latest run of pages is about to replace */
	size_t block_size;
	size_t pages;	   /* that were merged */
	size_t begin, end; /* all that ever were lie between these */
	size_t next;	   /* the page after the latest, which came from @last */
	struct cw_twin_ref {
		struct cw_proxy *record, *pages;
		bool news; /* this process did not have it before */
	} twins[CW_TWINS_MAX], *last;
};

struct cw_mapping {
	char *data;  /* the handle's first byte */
	char *start; /* of the page that has it */
	size_t pages;
	enum cw_mapping_state state;
	bool punched; /* blocks beneath private pages have been given back */
	bool ceded;
	bool all_private;   /* during a fork whose child will hold nothing */
	unsigned overlays;  /* kernel mappings beyond the first */
	char *aside;	    /* the page tables that it had before it was first shared, or NULL */
	uint64_t *replaced; /* if ceded: pages that are anonymous memory now, or NULL */
	pthread_mutex_t lock;
	struct cw_history *history;
	struct cw_address *address;
	struct cw_alias *alias; /* counted; or NULL */
	struct cw_merged merged;
};

static inline struct cw_alias *cw_alias_of(const cow_buf *buf)
{
	return buf->mapping ? buf->mapping->alias : NULL;
}

/* Whether a mapped handle is on whole pages of the caller's own, as an allocator's block is. */
static inline bool cw_mapping_wraps_pages(const cow_buf *buf)
{
	return buf->mapping->state == CW_IN_PLACE && buf->mapping->pages;
}

/* mapping.c */

/* Set once memory is registered with a GPU: let a pin on @buf's bytes cover its new alias too. */
extern void (*cw_pin_follow)(const cow_buf *buf);

/* Switch a CW_MAPPED_SHARED mapping to CW_MAPPED_PRIVATE. */
int cw_mapping_privatize(cow_buf *buf);
/* The same, putting off the work on small pages until the mapping ends. */
int cw_mapping_privatize_quickly(cow_buf *buf);
/* With it locked, once it maps @proxy from @page on. Gives the old proxy, for the caller to put. */
struct cw_proxy *cw_mapping_moved(cow_buf *buf, struct cw_proxy *proxy, size_t page);
void cw_mapping_destroy(struct cw_mapping *mapping);

/* access.c */

/* As cw_proxy_source(), for a handle that may be mapped. */
const char *cw_handle_source(const cow_buf *buf, size_t offset, size_t *size);
void cw_handle_read(const cow_buf *buf, size_t offset, size_t size, char *to);
/* A fresh buffer in @region with a copy of these bytes. */
int cw_handle_copy(cow_region *region, const cow_buf *buf, size_t offset, size_t size,
		   struct cw_piece *out);
/* These bytes as they are now, by whichever way is cheapest. */
int cw_handle_snapshot(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out);

/* snapshot.c */

int cw_mapping_snapshot(cow_buf *buf, size_t offset, size_t size, struct cw_piece *out);

/* history.c: all with the mapping locked. */

static inline struct cw_proxy *cw_history_latest(const struct cw_history *history)
{
	return history->count ? history->versions[history->count - 1] : NULL;
}

/* Give the mapping a history that starts from what lies beneath it. */
int cw_history_begin(cow_buf *buf);
/* Start over from a flat copy of the whole mapping. */
void cw_history_restart(struct cw_history *history, struct cw_proxy *base);
void cw_history_append(struct cw_history *history, struct cw_proxy *version);
/* Forget versions that nobody has, and write the oldest one's runs back to the base. */
void cw_history_tidy(cow_buf *buf);
void cw_history_destroy(struct cw_history *history);

/* compact.c */

/* With the mapping locked: punch the blocks beneath it that @private pages hide. */
void cw_mapping_punch_hidden(cow_buf *buf, const uint64_t *private);
/* With it locked, private and not ceded: cow_compact(), if nothing else can be writing. */
void cw_mapping_compact_if_alone(cow_buf *buf);

/* cede.c */

/* Before a fork whose child will hold nothing: make a ceded mapping's pages all private. */
void cw_ceded_copy_for_child(cow_buf *buf);

/* merged.c: with the mapping locked. */

void cw_twin_put(const struct cw_twin_ref *twin);
/* Let go of the twins, none of whose pages may be looked at again. */
void cw_merged_release(struct cw_mapping *mapping);
/* Forget them in a child that a fork left holding nothing. */
void cw_merged_refresh(struct cw_mapping *mapping);
/* Let go of them if most of their pages have been written over. Others may write meanwhile. */
void cw_merged_tidy(cow_buf *buf, bool on_a_guess);
/* Before a fork whose child will hold nothing: make the merged pages private. */
void cw_merged_copy_for_child(const struct cw_mapping *mapping);

/* address.c */

/* A node to insert, or to free(). */
struct cw_address *cw_address_new(void);
void cw_address_insert(struct cw_address *node, cow_buf *buf);
void cw_address_remove(struct cw_address *node);
/* From anywhere: the mapped buffer that has all these bytes, or NULL. */
cow_buf *cw_address_find(const void *address, size_t size);
/* cow_tidy() every mapped buffer of @region. */
void cw_address_tidy_all(cow_region *region);

#endif
