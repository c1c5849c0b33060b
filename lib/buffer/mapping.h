/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Mapped buffers, and the layered versions that their snapshots are. All with fork blocked. */
#ifndef CW_BUFFER_MAPPING_H
#define CW_BUFFER_MAPPING_H

#include <pthread.h>

#include "buffer/buffer.h"

/* Below this, copying is quicker than the system calls and faults of a mapping. */
#define CW_MAP_MIN ((size_t)64 << 10)

/* More would cost a hold each in every version, so the runs are packed into one chunk again. */
#define CW_CHUNKS_MAX 64
/* Snapshots that a writer keeps track of. While an older one lives, nothing is folded. */
#define CW_TRACKED_MAX 64

/* Shared format: pages of a version that lie in a chunk instead of in the base. */
struct cw_run {
	uint32_t page, pages;
	uint32_t chunk; /* index into cw_version.chunks */
	uint32_t chunk_page;
};

/* Shared format: the bytes of a CW_VERSION, which holds its base and its chunks. Never changed. */
struct cw_version {
	uint32_t base;	    /* a CW_BUFFER */
	uint32_t base_page; /* where the version's first page is in it */
	uint32_t pages;
	uint32_t run_count;
	uint32_t chunk_count;
	uint32_t reserved;
	uint64_t generation; /* this and a chunk's have meaning only for the writer */
	struct cw_chunk {
		uint32_t context;
		uint32_t reserved;
		uint64_t generation;
	} chunks[CW_CHUNKS_MAX];
	struct cw_run runs[]; /* in order, and apart */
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
	CW_IN_PLACE,  /* at the proxy's own address, which cannot be switched: sharing copies it */
	CW_MAPPED_SHARED,  /* MAP_SHARED, while the handle is the sole holder */
	CW_MAPPED_PRIVATE, /* MAP_PRIVATE */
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
};

/* mapping.c */

/* Count kernel mappings against this process's share. @optional ones get only half of it. */
bool cw_mappings_take(unsigned count, bool optional);
void cw_mappings_add(int count);
/* Map a plain proxy's pages, or those of a layered one's base. */
int cw_map_pages(struct cw_proxy *proxy, size_t page, size_t pages, bool shared, char **out);
/* Switch a CW_MAPPED_SHARED mapping to CW_MAPPED_PRIVATE. */
int cw_mapping_privatize(cow_buf *buf);
/* The same, putting off the work on small pages until the mapping ends. */
int cw_mapping_privatize_quickly(cow_buf *buf);
void cw_mapping_destroy(struct cw_mapping *mapping);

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
/* As cw_handle_source(), for any proxy. */
const char *cw_proxy_source(const struct cw_proxy *proxy, size_t offset, size_t *size);

/* Copy all of a proxy's bytes, on this thread. */
void cw_proxy_read(const struct cw_proxy *proxy, char *to);

static inline const char *cw_run_source(const struct cw_layers *layers, const struct cw_run *run)
{
	return layers->chunks[run->chunk] + run->chunk_page * CW_PAGE;
}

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
/* Forget versions that nobody has, and fold the oldest one's runs into the base. */
void cw_history_tidy(cow_buf *buf);
void cw_history_destroy(struct cw_history *history);

/* compact.c */

/* With the mapping locked: punch the blocks beneath it that @private pages hide. */
void cw_mapping_punch_hidden(cow_buf *buf, const uint64_t *private);

/* cede.c */

/* Before a fork whose child will hold nothing: make a ceded mapping's pages all private. */
void cw_ceded_copy_for_child(cow_buf *buf);

/* address.c */

/* A node to insert, or to free(). */
struct cw_address *cw_address_new(void);
void cw_address_insert(struct cw_address *node, cow_buf *buf);
void cw_address_remove(struct cw_address *node);
/* cow_tidy() every mapped buffer of @region. */
void cw_address_tidy_all(cow_region *region);

#endif
