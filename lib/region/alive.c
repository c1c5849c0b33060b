/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* How a member shows that it is alive, and how others tell. */
#include <fcntl.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "region/internal.h"

/*
 * The lock is on a description that only the anchor refers to, so it ends with the address space.
 */
int cw_come_alive(struct cw_region *r, struct cw_seat *seat)
{
	int fd = cw_region_fd(r), err;
	uint64_t id;

	if (fd >= 0)
		fd = cw_os_reopen(fd, O_RDWR);
	if (fd < 0)
		return fd;
	id = cw_add(&r->header->last_member, 1);
	CW_POINT("member.numbered");
	err = cw_os_lock_byte(fd, id, F_WRLCK);
	if (!err)
		err = cw_os_anchor(fd, &seat->anchor);
	close(fd);
	if (!err)
		seat->id = id;
	return err;
}

void cw_vacate(struct cw_seat *seat)
{
	if (seat->anchor)
		cw_os_unmap(seat->anchor, CW_PAGE);
	*seat = (struct cw_seat){ 0 };
}

int cw_keep_dead(struct cw_region *r, struct cw_seat *seats, unsigned count)
{
	int fd = count ? cw_region_fd(r) : 0, dead = 0;

	if (fd < 0)
		return fd;
	for (unsigned i = 0; i < count; i++)
		if (seats[i].id >= CW_NUMBER_MAX || !cw_os_byte_locked(fd, seats[i].id))
			seats[dead++] = seats[i];
	/* The number may have become another file's meanwhile. */
	return dead && cw_region_fd(r) != fd ? 0 : dead;
}

int cw_member_state(struct cw_region *r, uint64_t id)
{
	int dead = cw_keep_dead(r, &(struct cw_seat){ .id = id }, 1);

	return dead < 0 ? dead : !dead;
}

bool cw_member_alive(struct cw_region *r, uint64_t id)
{
	return cw_member_state(r, id) != 0;
}
