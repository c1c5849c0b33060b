/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Page-locking. Failures set the error's detail. */
#ifndef CW_OS_PIN_H
#define CW_OS_PIN_H

#include <stddef.h>

/* Keep whole pages in RAM. Locks do not nest. After a failure some of them may be locked. */
int cw_os_lock_pages(void *at, size_t size);
void cw_os_unlock_pages(void *at, size_t size);

/* Let forked children have these pages again, if a driver has taken that away. */
void cw_os_inherit_pages(void *at, size_t size);

#endif
