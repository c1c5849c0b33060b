/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Where things are in a region's file; making such a file, and recognising and mapping one. */
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "os/limits.h"
#include "os/memory.h"
#include "region/internal.h"

#define WARM_BYTES_MAX (UINT64_C(2) << 30)
#define WARM_MS 10000

uint32_t cw_hash(const void *bytes, size_t size)
{
	uint32_t hash = 2166136261U; /* FNV-1a */

	for (size_t i = 0; i < size; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * 16777619U;
	return hash;
}

static uint32_t checksum(const struct cw_identity *identity)
{
	size_t start = offsetof(struct cw_identity, id);

	return cw_hash((const char *)identity + start, sizeof(*identity) - start);
}

static uint32_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
	return MIN(MAX(value, least), most);
}

/*
 * The file is sparse, so room costs only addresses. The tables have enough for a budget full of
 * the smallest buffers, and the pools enough that holes between buffers seldom refuse one.
 */
static void lay_out(uint64_t limit, struct cw_geometry *layout)
{
	uint32_t blocks = cw_div_up(limit, CW_HUGE), *capacity = layout->table_capacity;
	uint64_t at = cw_round_up(sizeof(struct cw_header), CW_PAGE);

	layout->pool_blocks[CW_POOL_PLAIN] = 2 * blocks + 2;
	layout->pool_blocks[CW_POOL_PINNED] = blocks + blocks / 4 + 2;
	capacity[CW_MEMBERS] = CW_MEMBERS_MAX + 1;
	capacity[CW_CONTEXTS] = clamp(limit / 64, 1 << 14, 1 << CW_CONTEXT_BITS);
	capacity[CW_HOLDS] = clamp(limit / 32, 1 << 16, 2 << CW_CONTEXT_BITS);
	capacity[CW_SLABS] = clamp(limit / CW_SLAB_SIZE + 256, 0, 1 << 22);
	capacity[CW_BUCKETS] = capacity[CW_CONTEXTS];
	for (int pool = 0; pool < CW_POOLS; pool++) {
		capacity[CW_BLOCKS + pool] = cw_table_shapes[CW_BLOCKS + pool].initial;
		while (capacity[CW_BLOCKS + pool] < layout->pool_blocks[pool])
			capacity[CW_BLOCKS + pool] *= 2;
	}
	for (int id = 0; id < CW_TABLES; id++) {
		layout->table_offset[id] = at;
		at += cw_round_up((uint64_t)capacity[id] * cw_table_shapes[id].stride, CW_PAGE);
	}
	at = cw_round_up(at, CW_HUGE);
	for (int pool = 0; pool < CW_POOLS; pool++) {
		layout->pool_offset[pool] = at;
		at += layout->pool_blocks[pool] * CW_HUGE;
	}
	layout->size = at;
}

static uint64_t default_limit(int fd)
{
	/* The file is under 5 times its budget, and may take half of the address space. */
	uint64_t by_rlimit = MIN(cw_os_rlimit(RLIMIT_FSIZE) / 5, cw_os_rlimit(RLIMIT_AS) / 10);
	uint64_t limit = cw_os_memory_limit() / 4 * 3;
	struct statvfs fs;

	limit = MIN(MIN(limit, by_rlimit), CW_LIMIT_MAX);
	if (!fstatvfs(fd, &fs) && fs.f_blocks)
		limit = MIN(limit, (uint64_t)fs.f_blocks * fs.f_frsize);
	return MAX(cw_round_down(limit, CW_HUGE), CW_HUGE);
}

static int size_file(int fd, const struct cw_geometry *layout)
{
	int err;

	/* Asked first, because growing past it raises SIGXFSZ. */
	if (layout->size > cw_os_rlimit(RLIMIT_FSIZE))
		return cw_fail(EFBIG,
			       "its sparse file of %" PRIu64 " bytes is over RLIMIT_FSIZE (%" PRIu64
			       " bytes)",
			       layout->size, cw_os_rlimit(RLIMIT_FSIZE));
	if (ftruncate(fd, layout->size))
		return cw_fail_errno("size the file");
	err = cw_os_commit(fd, 0, sizeof(struct cw_header));
	for (int id = 0; id < CW_TABLES && !err; id++)
		err = cw_os_commit(fd, layout->table_offset[id],
				   cw_table_shapes[id].initial * cw_table_shapes[id].stride);
	return err;
}

int cw_region_format(int fd, const char *name, uint64_t limit)
{
	struct cw_identity identity = { .version = CW_FORMAT_VERSION, .page_size = CW_PAGE };
	struct cw_region r = { 0 };
	int err;

	if (limit > CW_LIMIT_MAX)
		return cw_fail(EINVAL, "a budget of %" PRIu64 " bytes is over the limit of 4 TiB",
			       limit);
	memcpy(identity.magic, CW_MAGIC, sizeof(identity.magic));
	memcpy(identity.name, name, strlen(name) + 1);
	identity.limit = limit ? limit : default_limit(fd);
	if (getentropy(identity.id, sizeof(identity.id)))
		return cw_fail_errno("draw an id");
	identity.checksum = checksum(&identity);

	lay_out(identity.limit, &r.layout);
	err = size_file(fd, &r.layout);
	if (!err)
		err = cw_os_map(fd, 0, r.layout.pool_offset[0], CW_MAP_SHARED, &r.window);
	if (err)
		return err;
	r.header = (struct cw_header *)r.window;
	r.header->settings[COW_SET_WARM_BYTES] = MIN(identity.limit / 2, WARM_BYTES_MAX);
	r.header->settings[COW_SET_WARM_MS] = WARM_MS;
	r.header->settings[COW_SET_PINNED_BYTES] = cw_round_up(identity.limit, CW_HUGE);
	for (int id = 0; id < CW_TABLES; id++) {
		r.header->tables[id].backed = cw_table_shapes[id].initial;
		r.header->tables[id].top = cw_is_blocks(id) ? cw_table_shapes[id].initial : 1;
	}
	for (int pool = 0; pool < CW_POOLS; pool++)
		cw_heap_rebuild(&r, pool);
	r.header->identity = identity;
	cw_os_unmap(r.window, r.layout.pool_offset[0]);
	return 0;
}

int cw_region_identify(int fd, struct cw_identity *identity)
{
	size_t page_size;
	ssize_t got;

	memset(identity, 0, sizeof(*identity));
	got = pread(fd, identity, sizeof(*identity), 0);
	if (memcmp(identity->magic, CW_MAGIC, sizeof(identity->magic)) != 0)
		return cw_fail(EMEDIUMTYPE, "not a cowshm region");
	if (identity->version > CW_FORMAT_VERSION)
		return cw_fail(EPROTONOSUPPORT,
			       "its format version %u is newer than this library's %d",
			       identity->version, CW_FORMAT_VERSION);
	if (got != sizeof(*identity) || !identity->version ||
	    identity->checksum != checksum(identity) || !identity->limit ||
	    identity->limit > CW_LIMIT_MAX || identity->name[CW_PLAIN_NAME_MAX])
		return cw_fail(EUCLEAN, "its header is damaged");
	page_size = identity->page_size ? identity->page_size : CW_PAGE_MIN;
	if (page_size != CW_PAGE)
		return cw_fail(ENOTSUP,
			       "its page size is %zu KiB, and this kernel's is %zu KiB: save its "
			       "contents where it was made, and load them here",
			       page_size >> 10, CW_PAGE >> 10);
	return 0;
}

int cw_region_map(struct cw_region *r)
{
	const uint64_t *offset = r->layout.table_offset;
	struct stat status;
	int err;

	if (fstat(r->fd, &status))
		return cw_fail_errno("stat");
	err = cw_region_identify(r->fd, &r->identity);
	if (err)
		return err;
	lay_out(r->identity.limit, &r->layout);
	if ((uint64_t)status.st_size < r->layout.size)
		return cw_fail(EUCLEAN, "truncated to %jd of its %" PRIu64 " bytes",
			       (intmax_t)status.st_size, r->layout.size);
	err = cw_os_probe_locks(r->fd);
	if (err < 0)
		return err;
	r->stacked = err;
	err = cw_os_map(r->fd, 0, r->layout.size, r->inspecting ? CW_MAP_READ_ONLY : CW_MAP_SHARED,
			&r->window);
	if (err)
		return err;
	/* A core dump would read every hole, and so fill it. */
	cw_os_advise(r->window, r->layout.size, CW_ADVISE_NO_DUMP);

	r->device = status.st_dev;
	r->inode = status.st_ino;
	r->header = (struct cw_header *)r->window;
	r->members = (struct cw_member *)(r->window + offset[CW_MEMBERS]);
	r->contexts = (struct cw_context *)(r->window + offset[CW_CONTEXTS]);
	r->holds = (struct cw_hold *)(r->window + offset[CW_HOLDS]);
	r->slabs = (struct cw_slab *)(r->window + offset[CW_SLABS]);
	for (unsigned step = 0, slot_class = 0; step < CW_COUNT(r->class_of); step++) {
		slot_class += step * CW_ALIGN > cw_class_size[slot_class];
		r->class_of[step] = slot_class;
	}
	if (r->identity.name[0])
		return 0;
	cw_route_find(r, r->fd);
	return r->inspecting ? cw_probe_coherence(r, r->fd, r->window) : cw_route_check(r, r->fd);
}
