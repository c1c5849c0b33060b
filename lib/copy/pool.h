/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The threads that help with large copies and comparisons. */
#ifndef CW_COPY_POOL_H
#define CW_COPY_POOL_H

#include <stdbool.h>
#include <stdint.h>

/* Do the items from @first up to @end. @thread is a number from 0 that no other has. */
typedef void cw_task(void *arg, int thread, int64_t first, int64_t end);

/* How many threads are worth using on @bytes. */
int cw_pool_threads(int64_t bytes);

/* Do @count items, on this thread and on up to @threads - 1 others if the pool is free. */
void cw_pool_run(cw_task *task, void *arg, int64_t count, int threads);

/* Whether the caller is the only thread of the process, but for the pool's idle ones. */
bool cw_pool_caller_is_alone(void);

#endif
