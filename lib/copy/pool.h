/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The threads that help with large copies and comparisons. */
#ifndef CW_COPY_POOL_H
#define CW_COPY_POOL_H

#include <stdint.h>

/* Do the items from @first up to @end. No two threads have the same @seat at once. */
typedef void cw_task(void *arg, int seat, int64_t first, int64_t end);

/* How many threads are worth using on @bytes. */
int cw_pool_seats(int64_t bytes);

/* Do @count items, on this thread and on up to @seats - 1 others if the pool is free. */
void cw_pool_run(cw_task *task, void *arg, int64_t count, int seats);

#endif
