/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Making a handle, and asking whether it is the sole holder of its bytes.
 *
 * The answer decides between writing in place and copying, so a yes must be certain, and a no is
 * only slower. A handle's lazy flag remembers a yes: whatever gives the handle company sets the
 * flag, and only then are the counts read again. A holder that has died counts until it is reaped,
 * so before a large copy the dead are asked after.
 */
#include <stdlib.h>

#include "buffer/buffer.h"
#include "os/memory.h"

int cw_handle_new(cow_region *region, struct cw_piece piece, cow_buf **out)
{
	cow_buf *buf = cw_slot_new(region, CW_SLOT_HANDLE);

	if (!buf) {
		cw_proxy_put(piece.proxy);
		return -ENOMEM;
	}
	buf->proxy = piece.proxy;
	buf->offset = piece.offset;
	buf->size = piece.size;
	if (piece.proxy->sort == CW_PLAIN)
		buf->flags = cw_flags_of(cw_context_of(piece.proxy));
	*out = buf;
	return 0;
}

int cow_wrap(cow_region *region, void *data, size_t size, void (*release)(void *arg), void *arg,
	     cow_buf **out)
{
	struct cw_piece piece = { .size = size };
	struct cw_wrapper *wrapper;
	int err;

	if (!out || (!data && size))
		return cw_fail(EINVAL, "wrap: an argument is NULL");
	err = cw_begin(region);
	if (err)
		return err;
	wrapper = cw_os_calloc(1, sizeof(*wrapper));
	piece.proxy = wrapper ? cw_slot_new(region, CW_SLOT_PROXY) : NULL;
	err = -ENOMEM;
	if (piece.proxy) {
		piece.proxy->sort = CW_FOREIGN;
		piece.proxy->refs = 1;
		piece.proxy->data = data;
		piece.proxy->size = size;
		err = cw_handle_new(region, piece, out);
	}
	if (err) {
		free(wrapper);
		return cw_end(err);
	}
	*wrapper = (struct cw_wrapper){ release, arg, NULL };
	(*out)->borrowed = !release;
	piece.proxy->wrapper = wrapper;
	return cw_end(0);
}

size_t cow_size(const cow_buf *buf)
{
	return buf ? buf->size : 0;
}

unsigned cow_flags(const cow_buf *buf)
{
	return buf ? buf->flags : 0;
}

cow_region *cow_region_of(const cow_buf *buf)
{
	return buf ? cw_region_of(buf) : NULL;
}

bool cow_is_lazy(const cow_buf *buf)
{
	return buf && cw_load(&buf->lazy);
}

/* A dead holder's device counts as a holder: it could write over what is written in place. */
static bool held_alone(const cow_buf *buf)
{
	return cw_proxy_held_only(buf->proxy, 1, 1) &&
	       (buf->proxy->sort == CW_FOREIGN || buf->flags & COW_SHARED ||
		!(cw_load(&cw_context_of(buf->proxy)->flags) & CW_EXPOSED));
}

bool cw_handle_sole(cow_buf *buf, size_t at_stake)
{
	if (buf->proxy->sort == CW_LAYERED)
		return false;
	if (held_alone(buf))
		return true;
	if (cw_load(&buf->proxy->refs) > 1)
		return false;
	cw_reap_before(&cw_region_of(buf)->core, at_stake);
	return held_alone(buf);
}

int cow_unshare(cow_buf *buf)
{
	int err = cw_handle_check(buf, buf, "unshare");

	if (err || (err = cw_begin(cw_region_of(buf))))
		return err;
	if (!(buf->flags & COW_SHARED))
		return cw_end(cw_fail(EINVAL, "unshare: the buffer is not COW_SHARED"));
	err = cw_reap(&cw_region_of(buf)->core, CW_PATIENTLY);
	if (err)
		return cw_end(cw_region_failed(&cw_region_of(buf)->core, err));
	if (!cw_handle_sole(buf, 0))
		return cw_end(cw_fail(EBUSY, "unshare: the buffer has other holders"));
	if (buf->proxy->sort == CW_PLAIN) {
		if (cw_load(&cw_context_of(buf->proxy)->flags) & CW_EXPOSED)
			return cw_end(cw_fail(EOWNERDEAD,
					      "unshare: the GPU of a holder that died may "
					      "still write to the buffer: copy it"));
		cw_context_of(buf->proxy)->flags &= ~CW_WRITE_THROUGH;
		CW_POINT("buffer.unshared");
	}
	buf->flags &= ~COW_SHARED;
	return cw_end(0);
}
