/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The public calls on a region as a whole. Opening one is what makes forks matter. */
#include "os/file.h"
#include "share/share.h"

static int attach(const char *name, int fd, size_t limit, unsigned flags, struct cw_access access,
		  cow_region **out)
{
	int err = out ? cw_fork_watch() : cw_fail(EINVAL, "open a region: nowhere to put it");

	return err ? err : cw_attach(name, fd, limit, flags, access, out);
}

int cow_region_open(const char *name, size_t limit, unsigned flags, cow_region **out)
{
	return attach(name, -1, limit, flags, (struct cw_access){ 0 }, out);
}

int cow_region_open_group(const char *path, size_t limit, unsigned flags, unsigned group,
			  unsigned mode, cow_region **out)
{
	return attach(path, -1, limit, flags, (struct cw_access){ true, group, mode }, out);
}

int cow_region_open_fd(int fd, unsigned flags, cow_region **out)
{
	if (fd < 0)
		return cw_fail(EBADF, "open a region: %d is not a descriptor", fd);
	return attach(NULL, fd, 0, flags, (struct cw_access){ 0 }, out);
}

const char *cow_region_name(const cow_region *region)
{
	return region ? region->core.name : "";
}

int cow_region_fd(cow_region *region)
{
	int err = cw_begin_looking(region);

	return err ? err : cw_end(cw_region_fd(&region->core));
}

int cow_region_move_fd(cow_region *region)
{
	int fd;

	if (!region)
		return cw_fail(EINVAL, "no region was given");
	/* Others use the number that they were given until their calls end. */
	cw_threads_block();
	fd = cw_region_fd(&region->core);
	if (fd >= 0 && (fd = cw_os_renumber(fd)) >= 0)
		cw_store(&region->core.fd, fd);
	cw_threads_unblock(false);
	return fd;
}

int cow_region_trim(cow_region *region)
{
	int err = cw_begin(region);

	if (err)
		return err;
	err = cw_unpin(region, false) ?: cw_reap(&region->core, CW_PATIENTLY);
	cw_aliases_trim(region);
	if (!err) {
		cw_address_tidy_all(region);
		err = cw_trim(&region->core);
	}
	return cw_end(err ? cw_region_failed(&region->core, err) : 0);
}

int cow_region_check(cow_region *region)
{
	int err = cw_begin_looking(region);

	return err ? err : cw_end(cw_check(&region->core));
}

int cow_region_stat(cow_region *region, enum cow_stat which, uint64_t *out)
{
	int err = out ? cw_begin_looking(region) : cw_fail(EINVAL, "statistic: nowhere to put it");

	return err ? err : cw_end(cw_stat(&region->core, which, out));
}

int cow_region_set(cow_region *region, enum cow_setting which, uint64_t value)
{
	int err = cw_begin(region);

	if (err)
		return err;
	if ((unsigned)which > COW_SET_PINNED_BYTES)
		return cw_end(cw_fail(EINVAL, "region '%s': no setting has the number %d",
				      region->core.name, which));
	cw_store(&region->core.header->settings[which], value);
	cw_keep_to_cap(&region->core);
	return cw_end(0);
}
