/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cowshm: buffers with value semantics across processes.
 *
 * Functions that return int give 0 or a negative errno, and cow_last_error() has the detail.
 * A call that fails changes nothing. Different handles may be used from any threads; cloning,
 * exporting, publishing and reading one handle may also run concurrently. No function is
 * async-signal-safe.
 */
#ifndef COWSHM_H
#define COWSHM_H

#include <cowshm/allocator.h>
#include <cowshm/base.h>
#include <cowshm/buffer.h>
#include <cowshm/bundle.h>
#include <cowshm/checkpoint.h>
#include <cowshm/copy.h>
#include <cowshm/dtype.h>
#include <cowshm/file.h>
#include <cowshm/gpu.h>
#include <cowshm/inspect.h>
#include <cowshm/merge.h>
#include <cowshm/pending.h>
#include <cowshm/pin.h>
#include <cowshm/queue.h>
#include <cowshm/ragged.h>
#include <cowshm/region.h>
#include <cowshm/share.h>
#include <cowshm/tensor.h>
#include <cowshm/topic.h>
#include <cowshm/watch.h>

#endif
