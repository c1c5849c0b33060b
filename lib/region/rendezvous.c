/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How a plain name leads to a memfd. A file of that name, in a folder of the user's own, says which
 * inode it is; the memfd is then opened through /proc, from any member, or else asked of one.
 */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/memory.h"
#include "os/pagemap.h"
#include "region/folder.h"
#include "region/region.h"

/* Members come and go during a search, so one that finds nobody is tried again for a second. */
#define WAIT_TRIES 50
#define WAIT_PAUSE_US 20000
/* Those who overtake each other pause for a random time, which grows by this at each try. */
#define RACE_TRIES 200
#define RACE_PAUSE_NS 50000

/* Something to do with a name. */
struct errand {
	int (*step)(const struct cw_entry *entry, struct errand *errand);
	bool patient; /* whether to wait for what is not another's progress */
	struct cw_region *r;
	struct cw_anchor *anchor;
	const struct cw_offer *offer;
	size_t limit;
	unsigned flags;
	bool live, created;
};

static int check_name(const char *name)
{
	if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
		return cw_fail(EINVAL, "not a valid name");
	if (strlen(name) > CW_PLAIN_NAME_MAX)
		return cw_fail(ENAMETOOLONG, "a plain name has at most %d bytes",
			       CW_PLAIN_NAME_MAX);
	return 0;
}

static int run_in(int folder, const char *name, struct errand *errand)
{
	for (int waits = 0, races = 0;;) {
		struct cw_entry entry;
		int result = cw_entry_open(&entry, folder, name);
		bool wait;

		if (result)
			return result;
		result = errand->step(&entry, errand);
		wait = errand->patient && (result == -EBUSY || result == -EHOSTUNREACH);
		if (wait && ++waits == WAIT_TRIES && result == -EBUSY)
			cw_set_error("pid %d has kept its name locked for a second, and may be "
				     "stopped: continue or end it",
				     cw_os_find_locker(entry.fd));
		cw_entry_close(&entry);
		if (wait && waits < WAIT_TRIES)
			usleep(WAIT_PAUSE_US);
		else if (result == -EAGAIN && ++races < RACE_TRIES)
			usleep(cw_os_now_ns() % ((uint64_t)races * RACE_PAUSE_NS) / 1000);
		else
			return result;
	}
}

static int tidy_step(const struct cw_entry *entry, struct errand *errand)
{
	errand->live = entry->live;
	return entry->live ? 0 : cw_entry_remove(entry);
}

static void tidy(int folder, const char *name)
{
	run_in(folder, name, &(struct errand){ .step = tidy_step });
}

static int run(const char *name, struct errand *errand)
{
	struct cw_region *r = errand->r;
	int result = check_name(name), folder;

	folder = result ? result : cw_folder_open(r && r->folder[0] ? r->folder : NULL);
	if (folder < 0)
		return folder;
	result = run_in(folder, name, errand);
	/* By the time of a fork, the environment and the working directory may be others. */
	if (r && r->rendezvous.request && !r->folder[0])
		cw_os_path_of(folder, r->folder, sizeof(r->folder));
	if (errand->created)
		cw_folder_sweep(folder, tidy);
	close(folder);
	return result;
}

static void memfd_name(char *out, size_t size, const char *name)
{
	snprintf(out, size, "cowshm:%.*s", CW_PLAIN_NAME_MAX, name);
}

int cw_rendezvous_reach(const char *name, uint64_t inode, int hint_pid, int flags)
{
	char label[CW_PLAIN_NAME_MAX + 16];

	memfd_name(label, sizeof(label), name);
	return cw_os_find_memfd(label, inode, hint_pid, flags);
}

/* Join the name as that of the memfd with @inode. If it is not live, it is missing by now. */
static int join(const struct cw_entry *entry, uint64_t inode, struct cw_anchor *anchor)
{
	int err = entry->live ? cw_entry_join(entry, anchor) : cw_entry_place(entry, inode, anchor);

	if (!err && (err = cw_os_anchor_secure(anchor)))
		cw_os_anchor_drop(anchor);
	return err;
}

static int create(const struct cw_entry *entry, struct errand *errand)
{
	char label[CW_PLAIN_NAME_MAX + 16];
	struct stat status;
	int fd, err;

	memfd_name(label, sizeof(label), entry->name);
	fd = cw_os_memfd(label);
	if (fd < 0)
		return fd;
	err = cw_region_format(fd, entry->name, errand->limit);
	if (!err)
		err = fstat(fd, &status) ? cw_fail_errno("stat") :
					   join(entry, status.st_ino, errand->anchor);
	if (err)
		close(fd);
	errand->created = !err;
	return err ? err : fd;
}

static int open_step(const struct cw_entry *entry, struct errand *errand)
{
	bool inspecting = errand->r->inspecting;
	int access = inspecting ? O_RDONLY : O_RDWR, fd, err;

	if (!entry->live) {
		err = cw_entry_remove(entry);
		if (errand->flags & COW_EXISTING && err != -EAGAIN)
			return cw_fail(ENOENT, "no such region");
		return err ? err : create(entry, errand);
	}
	fd = cw_rendezvous_reach(entry->name, entry->record.inode, entry->record.pid, access);
	if (fd == -ENOENT)
		fd = cw_entry_ask(entry, access);
	errand->patient = fd != -ETIMEDOUT;
	if (fd == -ENOENT || fd == -ETIMEDOUT)
		return cw_fail(EHOSTUNREACH,
			       "it has members (the last to join was pid %" PRId64
			       "), but none can be reached through /proc (another pid namespace or "
			       "group, or not dumpable), and %s: use a file region",
			       entry->record.pid,
			       fd == -ENOENT ? "none serves it" :
					       "those that serve it do not answer");
	if (fd >= 0 && errand->flags & COW_EXCL) {
		close(fd);
		return cw_fail(EEXIST, "it exists");
	}
	if (fd < 0 || inspecting || !(err = join(entry, entry->record.inode, errand->anchor)))
		return fd;
	close(fd);
	return err;
}

int cw_rendezvous_open(struct cw_region *r, size_t limit, unsigned flags)
{
	int fd = run(r->name, &(struct errand){ .step = open_step,
						.patient = true,
						.r = r,
						.anchor = &r->rendezvous,
						.limit = limit,
						.flags = flags });

	/* Only now: on an overlay, the last member's lock outlasts it by a moment. */
	return fd == -EHOSTUNREACH && flags & COW_EXCL ? cw_fail(EEXIST, "it exists") : fd;
}

static int adopt_step(const struct cw_entry *entry, struct errand *errand)
{
	int err = entry->live ? 0 : cw_entry_remove(entry);

	if (err || (entry->live && entry->record.inode != errand->r->inode))
		return err;
	return join(entry, errand->r->inode, errand->anchor);
}

int cw_rendezvous_adopt(struct cw_region *r)
{
	return run(r->name,
		   &(struct errand){
			   .step = adopt_step, .patient = true, .r = r, .anchor = &r->rendezvous });
}

static int pass_on_step(const struct cw_entry *entry, struct errand *errand)
{
	bool own = entry->live && entry->record.inode == errand->r->inode;

	return own ? cw_entry_join(entry, errand->anchor) : 0;
}

int cw_rendezvous_pass_on(struct cw_region *r, struct cw_anchor *anchor)
{
	/* The child will be of another user, whose names are others. */
	if (r->user != geteuid())
		return 0;
	return run(r->name, &(struct errand){ .step = pass_on_step, .r = r, .anchor = anchor });
}

static int offer_step(const struct cw_entry *entry, struct errand *errand)
{
	if (!entry->live || entry->record.inode != errand->r->inode)
		return cw_fail(ENOENT, "it has lost its name");
	return cw_entry_offer(entry, errand->r->self.entry, errand->offer);
}

int cw_rendezvous_offer(struct cw_region *r, const struct cw_offer *offer)
{
	return run(r->name, &(struct errand){ .step = offer_step, .r = r, .offer = offer });
}

static int distrust_step(const struct cw_entry *entry, struct errand *errand)
{
	return entry->live && entry->record.inode == errand->r->inode ? cw_entry_distrust(entry) :
									0;
}

void cw_rendezvous_distrust(struct cw_region *r)
{
	run(r->name, &(struct errand){ .step = distrust_step, .r = r });
}

void cw_rendezvous_witness(const struct cw_anchor *anchor)
{
	/* Nothing is mounted over or under /dev/shm, which saves most programs the pinned page. */
	if (anchor->page && (anchor->socket || anchor->request || secure_getenv("COWSHM_DIR")))
		cw_os_keep_mapped(anchor->page);
}

void cw_rendezvous_inherit(struct cw_region *r, struct cw_anchor *anchor)
{
	if (anchor->page) {
		cw_os_anchor_drop(&r->rendezvous);
		r->rendezvous = *anchor;
		*anchor = (struct cw_anchor){ 0 };
	}
	cw_rendezvous_witness(&r->rendezvous);
}

void cw_rendezvous_leave(struct cw_region *r)
{
	char *page = cw_swap(&r->rendezvous.page, NULL);

	if (!page)
		return;
	cw_os_unmap(page, CW_PAGE);
	cw_os_anchor_drop(&r->rendezvous);
	if (r->user == geteuid())
		run(r->name, &(struct errand){ .step = tidy_step, .r = r });
}

static int remove_step(const struct cw_entry *entry, struct errand *errand)
{
	int err = cw_entry_remove(entry);

	(void)errand;
	return entry->live || err == -EAGAIN ? err : cw_fail(ENOENT, "no such region");
}

int cw_rendezvous_remove(const char *name)
{
	return run(name, &(struct errand){ .step = remove_step, .patient = true });
}

int cow_region_list(int (*each)(const char *name, void *arg), void *arg)
{
	struct dirent **names;
	int folder, count, err = 0;

	if (!each)
		return cw_fail(EINVAL, "list regions: no callback");
	folder = cw_folder_open(NULL);
	if (folder < 0)
		return folder;
	count = scandirat(folder, ".", &names, NULL, alphasort);
	if (count < 0)
		err = cw_fail_errno("list regions");
	close(folder);
	for (int i = 0; i < count; i++) {
		struct errand errand = { .step = tidy_step };

		if (!err && !run(names[i]->d_name, &errand) && errand.live)
			err = each(names[i]->d_name, arg);
		free(names[i]);
	}
	if (count >= 0)
		free(names);
	return err;
}
