/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Proxies: this process's one hold on a context, and its count of the handles that share it.
 *
 * A proxy whose context others may hold too is listed, so that a later import or lookup finds it,
 * and gives the same pointer, instead of taking a second hold. Such a buffer's pages are also made
 * read-only in the window, so that a stray store faults and does not reach the other holders.
 */
#include "buffer/buffer.h"
#include "os/memory.h"

/* A guard cuts the window's mapping in three. */
#define GUARD_MAPPINGS 2

/*
 * The caller's hold keeps the context from being reused, so a listed proxy is of this one. A proxy
 * is taken off the list before its slot is freed, which needs its shard's lock.
 */
static struct cw_proxy *get_listed(cow_region *region, uint32_t context)
{
	/* Pairs with the swap in cw_proxy_list(). */
	struct cw_proxy *proxy = cw_acquire(&region->listed[context]);
	uint32_t refs = 0;

	if (!proxy)
		return NULL;
	cw_spin_lock(&cw_home(proxy)->lock);
	if (cw_acquire(&region->listed[context]) == proxy)
		for (refs = cw_load(&proxy->refs); refs && !cw_cas(&proxy->refs, &refs, refs + 1);)
			;
	cw_spin_unlock(&cw_home(proxy)->lock);
	return refs ? proxy : NULL;
}

/* Two proxies of one context are harmless: each has a hold. The later one takes the place. */
void cw_proxy_list(struct cw_proxy *proxy)
{
	if (!cw_load(&proxy->listed) && !cw_swap(&proxy->listed, true))
		(void)cw_swap(&cw_region_of(proxy)->listed[proxy->context], proxy);
}

static int create(cow_region *region, uint32_t hold, struct cw_proxy **out)
{
	struct cw_region *r = &region->core;
	const struct cw_context *context = cw_held(r, hold);
	struct cw_proxy *proxy;
	int err = 0;

	if (context->kind != CW_BUFFER && context->kind != CW_VERSION)
		return cw_fail(EUCLEAN, "region '%s': damaged: context %u is not a buffer", r->name,
			       r->holds[hold].context);
	proxy = cw_slot_new(region, CW_SLOT_PROXY);
	if (!proxy)
		return -ENOMEM;
	proxy->refs = 1;
	proxy->hold = hold;
	proxy->context = r->holds[hold].context;
	proxy->data = cw_bytes(r, context);
	proxy->size = context->size;
	if (context->kind == CW_VERSION)
		err = cw_layers_create(region, proxy);
	if (err)
		cw_slot_free(proxy);
	else
		*out = proxy;
	return err;
}

int cw_proxy_adopt(cow_region *region, uint32_t hold, struct cw_proxy **out)
{
	*out = get_listed(region, region->core.holds[hold].context);
	if (!*out)
		return create(region, hold, out);
	cw_drop(&region->core, hold);
	return 0;
}

int cw_proxy_find(cow_region *region, uint32_t context, struct cw_proxy **out)
{
	struct cw_region *r = &region->core;
	uint32_t hold;
	int err;

	*out = get_listed(region, context);
	if (*out)
		return 0;
	err = cw_hold_share(r, context, r->self.id, CW_PAST_BUDGET, &hold);
	if (err)
		return err;
	err = create(region, hold, out);
	if (err)
		cw_drop(r, hold);
	return err;
}

void cw_proxy_put(struct cw_proxy *proxy)
{
	struct cw_proxy *listed = proxy;

	if (!proxy || cw_sub(&proxy->refs, 1))
		return;
	if (proxy->listed)
		cw_cas(&cw_region_of(proxy)->listed[proxy->context], &listed, NULL);
	if (proxy->sort == CW_FOREIGN && proxy->wrapper)
		cw_defer_release(proxy->wrapper);
	if (proxy->sort == CW_LAYERED)
		cw_layers_destroy(proxy);
	/* Pages that stay read-only must not be allocated again, so they stay held until exit. */
	if (!cw_proxy_unguard(proxy) && proxy->hold)
		cw_spare_or_drop(cw_home(proxy), proxy->hold);
	cw_slot_free(proxy);
}

/*
 * The two counts cannot be read at once. In between, another thread could turn a hold into a
 * reference by importing a ticket, and neither reading would show it. The lock keeps it from that.
 */
bool cw_proxy_held_only(struct cw_proxy *proxy, uint32_t refs, uint32_t holds)
{
	bool only;

	cw_spin_lock(&cw_home(proxy)->lock);
	/* The acquire pairs with the other handles' releases. */
	only = cw_acquire(&proxy->refs) == refs &&
	       (proxy->sort == CW_FOREIGN || cw_count(cw_context_of(proxy)) == holds);
	cw_spin_unlock(&cw_home(proxy)->lock);
	return only;
}

void cw_proxy_guard(struct cw_proxy *proxy)
{
	const struct cw_context *context = cw_context_of(proxy);

	if (proxy->sort != CW_PLAIN || proxy->size < CW_MAP_MIN || cw_load(&proxy->guarded) ||
	    context->flags & CW_WRITE_THROUGH || context->pool == CW_POOL_PINNED ||
	    !cw_mappings_take(GUARD_MAPPINGS, true))
		return;
	if (cw_swap(&proxy->guarded, true))
		cw_mappings_add(-GUARD_MAPPINGS);
	else
		cw_os_protect(proxy->data, proxy->size, false);
}

int cw_proxy_unguard(struct cw_proxy *proxy)
{
	int err;

	if (!cw_load(&proxy->guarded))
		return 0;
	err = cw_os_protect(proxy->data, proxy->size, true);
	if (!err && cw_swap(&proxy->guarded, false))
		cw_mappings_add(-GUARD_MAPPINGS);
	return err;
}
