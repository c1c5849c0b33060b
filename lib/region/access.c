/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Who may use a file region. Whoever can write to one can harm its members, so both sides opt in:
 * the creator gives the file a group, and a joiner names that group before it trusts another's
 * file.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "region/region.h"

#define MODE_DEFAULT 0660

/* No names of groups: containers share only the numbers, and this may run inside malloc(). */
static int read_number(const char *variable, int base, const char *what, unsigned *out)
{
	const char *text = secure_getenv(variable);
	unsigned long long number;
	char *end;

	if (!text || !*text)
		return 0;
	number = strtoull(text, &end, base);
	if (*end || *text < '0' || *text > '9' || number >= UINT32_MAX)
		return cw_fail(EINVAL, "%s is \"%.40s\", and not %s", variable, text, what);
	*out = number;
	return 1;
}

int cw_access_choose(struct cw_access *access)
{
	int group, mode;

	if (!access->grouped) {
		access->mode = MODE_DEFAULT;
		group = read_number("COWSHM_GROUP", 10, "the number of a group", &access->group);
		mode = group < 0 ? 0 :
				   read_number("COWSHM_MODE", 8, "an octal mode", &access->mode);
		if (group < 0 || mode < 0)
			return -EINVAL;
		if (mode && !group)
			return cw_fail(EINVAL, "COWSHM_MODE needs COWSHM_GROUP");
		access->grouped = group;
	}
	if (access->mode != 0660 && access->mode != 0640 && access->mode != 0600)
		return cw_fail(EINVAL, "the mode is %#o, and not 0660, 0640 or 0600", access->mode);
	return access->group == UINT32_MAX ? cw_fail(EINVAL, "-1 is no group") : 0;
}

int cw_access_grant(const struct cw_access *access, int fd)
{
	if (!access->grouped)
		return 0;
	/* The group first, or the one that the file was created with would be let in. */
	if (fchown(fd, -1, access->group))
		return cw_fail_errno("give it to group %u, which this process must be in",
				     access->group);
	return fchmod(fd, access->mode) ? cw_fail_errno("set its mode") : 0;
}

int cw_access_trust(const struct cw_access *access, int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return cw_fail_errno("stat");
	if (status.st_uid == geteuid() || !geteuid())
		return 0;
	if (status.st_mode & S_IWOTH)
		return cw_fail(EACCES, "it belongs to user %u, and anybody may write to it",
			       status.st_uid);
	if (access->grouped && status.st_gid == access->group)
		return 0;
	return cw_fail(
		EACCES,
		"it belongs to user %u: to trust the users of its group, set COWSHM_GROUP=%u",
		status.st_uid, status.st_gid);
}

int cw_access_denied(const char *path, bool writing)
{
	struct stat status;

	if (stat(path, &status))
		return -EACCES;
	return cw_fail(EACCES, "permission denied: it has user %u, group %u and mode %#o%s",
		       status.st_uid, status.st_gid, status.st_mode & 0777,
		       writing && !access(path, R_OK) ? ", so it can be opened only to read" : "");
}
