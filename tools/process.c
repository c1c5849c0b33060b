/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the kernel says of a member, in /proc. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "look.h"

#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_IN_USE (UINT64_C(3) << 62) /* present or swapped */

static struct text path_of(int pid, const char *file)
{
	struct text path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, file);
	return path;
}

static uint64_t namespace_at(const char *path)
{
	struct stat status;

	return stat(path, &status) ? 0 : status.st_ino;
}

/* The last tab-separated word of a line of the process's status, or "". */
static struct text status_word(int pid, const char *key)
{
	FILE *file = fopen(path_of(pid, "status").text, "re");
	struct text line, word = { "" };

	while (file && fgets(line.text, sizeof(line.text), file))
		if (!strncmp(line.text, key, strlen(key)) && strchr(line.text, '\t'))
			snprintf(word.text, sizeof(word.text), "%s", strrchr(line.text, '\t') + 1);
	if (file)
		fclose(file);
	return word;
}

/* A container's member has another pid on its host. */
static int translate_pid(const struct cow_member *member)
{
	DIR *proc = opendir("/proc");
	int found = 0;

	for (struct dirent *entry; proc && !found && (entry = readdir(proc));) {
		int pid = strtol(entry->d_name, NULL, 10);

		if (pid && namespace_at(path_of(pid, "ns/pid").text) == member->pid_namespace &&
		    strtol(status_word(pid, "NSpid:").text, NULL, 10) == member->pid)
			found = pid;
	}
	if (proc)
		closedir(proc);
	return found;
}

void process_find(struct process *process)
{
	const struct cow_member *member = process->member;

	process->state = member->alive ? "running" : "dead";
	if (!member->alive || !member->pid)
		return;
	process->pid = member->pid_namespace == namespace_at("/proc/self/ns/pid") ?
			       member->pid :
			       translate_pid(member);
	if (process->pid && (*status_word(process->pid, "State:").text | ' ') == 't')
		process->state = "stopped";
}

/* The line that starts a mapping in smaps. False if it is not of the file @region. */
static bool parse_heading(char *line, const struct stat *region, struct mapping *out)
{
	unsigned major, minor;

	*out = (struct mapping){ .start = strtoull(line, &line, 16) };
	out->size = strtoull(line + 1, &line, 16) - out->start;
	if (strlen(line) < strlen(" rwxp "))
		return false;
	out->is_private = line[4] == 'p';
	out->offset = strtoull(line + 5, &line, 16);
	major = strtoul(line, &line, 16);
	minor = strtoul(line + 1, &line, 16);
	return makedev(major, minor) == region->st_dev &&
	       strtoull(line, NULL, 10) == region->st_ino;
}

static void parse_field(const char *line, const char *key, uint64_t *out)
{
	if (!strncmp(line, key, strlen(key)))
		*out = strtoull(line + strlen(key), NULL, 10) * 1024;
}

bool process_mappings(cow_region *region, int pid,
		      void (*each)(const struct mapping *mapping, void *arg), void *arg)
{
	struct mapping mapping;
	struct stat status;
	bool ours = false, any = false;
	char *line = NULL;
	size_t room = 0;
	FILE *file;

	if (!pid || fstat(cow_region_fd(region), &status) ||
	    !(file = fopen(path_of(pid, "smaps").text, "re")))
		return false;
	while (getline(&line, &room, file) > 0) {
		if (line[strspn(line, "0123456789abcdef")] == '-') {
			if (ours)
				each(&mapping, arg);
			any |= ours = parse_heading(line, &status, &mapping);
		} else if (ours) {
			parse_field(line, "Rss:", &mapping.resident);
			parse_field(line, "Anonymous:", &mapping.anonymous);
			parse_field(line, "ShmemPmdMapped:", &mapping.huge);
		}
	}
	if (ours)
		each(&mapping, arg);
	free(line);
	fclose(file);
	return any;
}

struct scan {
	const struct cow_object *object;
	void (*each)(uint64_t offset, uint64_t size, void *arg);
	void *arg;
	int pagemap;
	bool failed;
};

static void scan_mapping(const struct mapping *mapping, void *arg)
{
	struct scan *scan = arg;
	uint64_t first = scan->object->offset, last = first + scan->object->size;
	uint64_t at = MAX(mapping->offset, first), end = MIN(mapping->offset + mapping->size, last);
	uint64_t entries[1024], run = at;

	if (!mapping->is_private || first % PAGE)
		return;
	while (at < end && !scan->failed) {
		size_t count = MIN(COUNT(entries), (end - at + PAGE - 1) / PAGE);
		uint64_t page = (mapping->start + at - mapping->offset) / PAGE;

		scan->failed =
			pread(scan->pagemap, entries, count * sizeof(*entries),
			      page * sizeof(*entries)) != (ssize_t)(count * sizeof(*entries));
		for (size_t i = 0; i < count && !scan->failed; i++, at += PAGE) {
			if (entries[i] & ENTRY_IN_USE && !(entries[i] & ENTRY_FILE))
				continue;
			if (run < at)
				scan->each(run - first, at - run, scan->arg);
			run = at + PAGE;
		}
	}
	if (run < MIN(at, end))
		scan->each(run - first, MIN(at, end) - run, scan->arg);
}

bool process_private_ranges(cow_region *region, int pid, const struct cow_object *object,
			    void (*each)(uint64_t offset, uint64_t size, void *arg), void *arg)
{
	struct scan scan = { object, each, arg,
			     open(path_of(pid, "pagemap").text, O_RDONLY | O_CLOEXEC) };
	bool known;

	if (scan.pagemap < 0)
		return false;
	known = process_mappings(region, pid, scan_mapping, &scan) && !scan.failed;
	close(scan.pagemap);
	return known;
}
