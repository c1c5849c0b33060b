/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Buffers: allocating, cloning, and the two ways to write. Include <cowshm.h>. */
#ifndef COWSHM_BUFFER_H
#define COWSHM_BUFFER_H

#include <cowshm/base.h>

enum cow_alloc_flags {
	COW_ZERO = 1 << 0,   /* filled with zeros, instead of with anything */
	COW_PINNED = 1 << 1, /* from the pool that GPU processes page-lock */
	COW_SHARED = 1 << 2, /* no copy-on-write: all holders see all writes */
	COW_NOFORK = 1 << 3, /* a forked child may only release this handle */
	COW_SPARSE = 1 << 4, /* fresh memory is backed when touched, like malloc's, not at once */
};

/**
 * cow_alloc() - Allocate a buffer, aligned to 64 bytes, which the caller releases.
 *
 * Its memory is taken now, so using it never raises SIGBUS. Over 16 KiB it is page-aligned.
 *
 * Return: 0, -ENOSPC if the region's budget, one of its tables or its file system is full,
 * -ENOMEM if the process or the machine is out of memory.
 */
COW_API int cow_alloc(cow_region *region, size_t size, unsigned flags, cow_buf **out);

/**
 * cow_alloc_wait() - cow_alloc(), but wait for budget to come free. @timeout_ms < 0 is for ever.
 *
 * Return: as cow_alloc(), -ETIMEDOUT, or -EINTR on a signal. -ENOSPC comes at once if @size can
 * never fit.
 */
COW_API int cow_alloc_wait(cow_region *region, size_t size, unsigned flags, int timeout_ms,
			   cow_buf **out);

/**
 * cow_wrap() - Make a handle on the caller's own memory. Copies, when needed, go to @region.
 * @release: runs once, when the last handle lets go of the memory. With NULL the memory is only
 *           borrowed: cow_clone() and cow_slice() give -ENOTSUP. It does not run if this fails.
 */
COW_API int cow_wrap(cow_region *region, void *data, size_t size, void (*release)(void *arg),
		     void *arg, cow_buf **out);

/**
 * cow_clone() - Make a second handle with the same bytes. Neither sees the other's later writes.
 *
 * Nothing is copied, except the pages written through cow_map() since @buf was last shared.
 */
COW_API int cow_clone(cow_buf *buf, cow_buf **out);

/**
 * cow_copy() - cow_clone(), but copy all bytes now.
 *
 * This is quicker in the end if most of a mapped buffer is about to be rewritten, because its
 * writer takes no page faults for it. The copy of a COW_SHARED buffer is an ordinary one.
 */
COW_API int cow_copy(cow_buf *buf, cow_buf **out);

/**
 * cow_slice() - Clone @size bytes from @offset, as plain bytes without a tensor's description.
 *
 * The cost is that of the slice. It may keep the whole of @buf's memory alive.
 *
 * Return: 0, or -ERANGE if the bytes are not all inside @buf.
 */
COW_API int cow_slice(cow_buf *buf, size_t offset, size_t size, cow_buf **out);

/**
 * cow_slice_at() - cow_slice() of whichever buffer cow_map() has mapped around @address.
 *
 * COW_SHARED buffers are not found by address, nor wrapped ones until cow_cede(). The buffer must
 * not be released meanwhile.
 *
 * Return: 0, or -ENOENT if no one mapped buffer of this process has all of these bytes.
 */
COW_API int cow_slice_at(const void *address, size_t size, cow_buf **out);

/**
 * cow_base_at() - Which allocation cow_slice_at() of these bytes may keep alive, and its size.
 * @base: gets a value to compare, which is the same for all mapped parts of one allocation. If a
 *        slice would be a copy, it gets NULL, and *@base_size gets @size.
 *
 * Return: as cow_slice_at().
 */
COW_API int cow_base_at(const void *address, size_t size, const void **base, size_t *base_size);

/**
 * cow_mapped_at() - The handle that cow_map() has mapped around @address, or NULL.
 *
 * It takes no lock and no reference: the handle is still its owner's.
 */
COW_API cow_buf *cow_mapped_at(const void *address);

/**
 * cow_release() - Give up a handle. Its bytes go when nothing else holds them. NULL is ignored.
 */
COW_API void cow_release(cow_buf *buf);

/**
 * cow_size() - The size in bytes.
 */
COW_API size_t cow_size(const cow_buf *buf);

/**
 * cow_flags() - Those of COW_PINNED, COW_SHARED and COW_NOFORK that hold for @buf.
 */
COW_API unsigned cow_flags(const cow_buf *buf);

/**
 * cow_region_of() - The region that @buf lives in, valid while @buf is. Do not close it.
 */
COW_API cow_region *cow_region_of(const cow_buf *buf);

/**
 * cow_data() - The bytes, for reading. It never fails.
 *
 * The pointer is valid until this handle's next cow_mutable_data(), cow_map() or release. Clones
 * in one process give the same pointer, unless mapped. A store through it may fault.
 */
COW_API const void *cow_data(const cow_buf *buf);

/**
 * cow_is_lazy() - True from being cloned, exported, published or forked until materialized.
 */
COW_API bool cow_is_lazy(const cow_buf *buf);

/**
 * cow_mutable_data() - Materialize the whole buffer: the fast way to rewrite most of it.
 *
 * A sole holder gets the pointer it had, and any other a copy. Write only until the buffer is next
 * cloned, sliced, exported, published or forked.
 */
COW_API int cow_mutable_data(cow_buf *buf, void **out);

/**
 * cow_map() - A writable pointer that stays fixed until cow_release().
 *
 * It is always safe to write, however often the buffer is shared meanwhile: pages are copied as
 * they are written, and are then backed like malloc's. From here on cow_data() and
 * cow_mutable_data() give this pointer too. O_DIRECT reads into it, another process's
 * process_vm_writev() to it, and process-shared futexes in it, must not span a share or a fork.
 *
 * A COW_PINNED buffer that has no other holder is mapped at its page-locked address. Sharing it
 * then copies it, unless it is given away, and a forked child does not inherit it: there the
 * pointer faults.
 */
COW_API int cow_map(cow_buf *buf, void **out);

/**
 * cow_copy_ahead() - cow_map(), and copy now the pages of a range that is about to be written.
 *
 * That spares the writer their page faults. All of a buffer costs one copy into warm memory, after
 * which it is no longer lazy, and its next snapshot is free. A part, or all in a full region, costs
 * under half of what the faults would. Addresses and bytes stay as they are, and others may read
 * meanwhile; but nobody may write to the pages of the range.
 *
 * Return: 0, -ERANGE, or -ENOMEM.
 */
COW_API int cow_copy_ahead(cow_buf *buf, size_t offset, size_t size);

/**
 * cow_compact() - Drop private pages of a mapped buffer that a shared version has too.
 *
 * Nobody may write to @buf meanwhile; reading is fine. It does nothing to other buffers. In a
 * process with one thread and no open device or io_uring, sharing @buf does this by itself.
 */
COW_API int cow_compact(cow_buf *buf);

/**
 * cow_tidy() - Give back shared pages of a mapped buffer that no version can see any more.
 *
 * Other threads may write meanwhile. Sharing @buf again and cow_region_trim() do this too.
 */
COW_API int cow_tidy(cow_buf *buf);

/**
 * cow_cede() - Take over the management of a mapped buffer's pages, as a user of malloc may.
 *
 * From here on mprotect() and mlock() on them last, and sharing copies the bytes asked for, which
 * must then be readable. Use cow_discard() in place of MADV_DONTNEED. Other threads may write
 * meanwhile. A wrapped buffer is found by address once ceded, so it must overlap no mapped buffer.
 *
 * Return: 0, -EINVAL if @buf is not mapped, -ENOTSUP if it is COW_SHARED or mapped as COW_PINNED.
 */
COW_API int cow_cede(cow_buf *buf);

/**
 * cow_discard() - Zero whole pages of a ceded buffer, and give their memory back.
 *
 * They must be writable, and may lose what mlock() and madvise() have set. Shared memory goes back
 * in units of 2 MiB, and only if no other holder has it.
 *
 * Return: 0, -ERANGE, or -EINVAL if the bytes are not whole pages or @buf is not ceded.
 */
COW_API int cow_discard(cow_buf *buf, size_t offset, size_t size);

/**
 * cow_unshare() - Make a COW_SHARED buffer an ordinary copy-on-write one, with no copy.
 *
 * If it is mapped, sharing it copies it from then on. In a forked child its handle is empty, and
 * its pointer as invalid as that of a released buffer.
 *
 * Return: 0, -EBUSY while it has another holder, -EINVAL if it is not COW_SHARED, or -EOWNERDEAD if
 * a holder died while it was registered with a GPU, which may still write to it.
 */
COW_API int cow_unshare(cow_buf *buf);

/**
 * cow_changed_ranges() - Call @each, in order, for the ranges in which two buffers differ.
 *
 * The ranges are whole pages, cut to the buffers' ends. Pages that two snapshots of one buffer
 * share are not read.
 *
 * Return: 0, -EINVAL if the sizes differ, or the first value other than 0 that @each returned.
 */
COW_API int cow_changed_ranges(const cow_buf *a, const cow_buf *b,
			       int (*each)(size_t offset, size_t size, void *arg), void *arg);

#endif
