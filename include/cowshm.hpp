/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * cowshm for C++17 and later. Copying a buffer is a lazy clone, moving it is free, errors are
 * exceptions, and data is a span.
 *
 * Each function has the contract of the C function that it calls, but for what its comment says.
 * Any threads may use the const functions of one object at once. An object that was moved from is
 * empty: it can be destroyed and assigned to, and what needs its contents throws EINVAL.
 */
#ifndef COWSHM_HPP
#define COWSHM_HPP

#if __cplusplus < 201703L
#error "<cowshm.hpp> needs C++17 or later. <cowshm.h> does not."
#endif

#include <cowshm/base.hpp>
#include <cowshm/buffer.hpp>
#include <cowshm/dlpack.hpp>
#include <cowshm/pending.hpp>
#include <cowshm/region.hpp>
#include <cowshm/share.hpp>
#include <cowshm/span.hpp>
#include <cowshm/stream.hpp>
#include <cowshm/tensor.hpp>
#include <cowshm/watch.hpp>

#endif
