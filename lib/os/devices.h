/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Who may write to this process's memory, besides its threads. */
#ifndef CW_OS_DEVICES_H
#define CW_OS_DEVICES_H

#include "os/util.h"

/* What counts as a pin, besides the pages that io_uring, RDMA or VFIO are known to have locked. */
enum cw_doubt {
	CW_DOUBT_NOTHING,
	CW_DOUBT_DEVICES, /* any open device: a GPU's driver does not tell */
	CW_DOUBT_RINGS,	  /* those, and any io_uring: a read may be under way */
};

/* If there is no telling, yes. */
bool cw_os_has_pins(enum cw_doubt doubt);

#endif
