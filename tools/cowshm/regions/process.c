/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Finding the process behind a member of a region, and whether it can run. A member that is stopped
 * inside the region's lock holds up the others, and whoever looks at the region then needs to hear
 * which process that is, and what would set it going again.
 */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "regions/inspection.h"

static const struct stop by_signal = { "signal", "a signal", "Send it SIGCONT" };
static const struct stop by_debugger = { "debugger", "a debugger", "Let the debugger continue" };
static const struct stop by_freezer = { "freezer", "its frozen cgroup",
					"Thaw it, as with docker unpause" };

/* Where a cgroup says that it is frozen: version 2 alone, version 2 beside 1, and version 1. */
static const struct {
	const char *controller, *mount, *file, *line;
} freezers[] = {
	{ "", "/sys/fs/cgroup", "cgroup.events", "frozen 1" },
	{ "", "/sys/fs/cgroup/unified", "cgroup.events", "frozen 1" },
	{ "freezer", "/sys/fs/cgroup/freezer", "freezer.state", "FROZEN" },
};

struct text proc_path(int pid, const char *file)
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

/* The first line of a file that begins with @start, or "". */
static struct text find_line(const char *path, const char *start)
{
	FILE *file = fopen(path, "re");
	struct text line;
	bool found = false;

	while (file && !found && fgets(line.text, sizeof(line.text), file))
		found = !strncmp(line.text, start, strlen(start));
	if (file)
		fclose(file);
	return found ? line : (struct text){ "" };
}

static int innermost_pid(int pid)
{
	struct text line = find_line(proc_path(pid, "status").text, "NSpid:");
	const char *last = strrchr(line.text, '\t');

	return last ? strtol(last, NULL, 10) : 0;
}

/* A container's member has another pid on its host. */
static int translate_pid(const struct cow_member *member)
{
	DIR *proc = opendir("/proc");
	int found = 0;

	for (struct dirent *entry; proc && !found && (entry = readdir(proc));) {
		int pid = strtol(entry->d_name, NULL, 10);

		if (pid && namespace_at(proc_path(pid, "ns/pid").text) == member->pid_namespace &&
		    innermost_pid(pid) == member->pid)
			found = pid;
	}
	if (proc)
		closedir(proc);
	return found;
}

static const struct stop *thread_stop(int thread)
{
	struct text line = find_line(proc_path(thread, "status").text, "State:\t");
	const char *state = *line.text ? line.text + strlen("State:\t") : "";

	return *state == 'T' ? &by_signal : *state == 't' ? &by_debugger : NULL;
}

/* A debugger can stop one thread alone, and the first thread may have ended. */
static const struct stop *any_thread_stop(int pid)
{
	DIR *threads = opendir(proc_path(pid, "task").text);
	const struct stop *stop = NULL;

	for (struct dirent *entry; threads && !stop && (entry = readdir(threads));)
		stop = thread_stop(strtol(entry->d_name, NULL, 10));
	if (threads)
		closedir(threads);
	return stop;
}

/* A frozen process's own state only says that it sleeps. */
static bool is_frozen(int pid)
{
	FILE *cgroups = fopen(proc_path(pid, "cgroup").text, "re");
	bool frozen = false;
	char *line = NULL;
	size_t room = 0;

	while (cgroups && !frozen && getline(&line, &room, cgroups) > 0) {
		char *rest = line + strcspn(line, ":") + 1, *controller = strsep(&rest, ":");
		const char *cgroup = strsep(&rest, "\n");

		for (size_t i = 0; cgroup && !frozen && i < COUNT(freezers); i++) {
			char *path;

			if (strcmp(controller, freezers[i].controller) != 0)
				continue;
			path = formatted("%s%s/%s", freezers[i].mount, cgroup, freezers[i].file);
			frozen = *find_line(path, freezers[i].line).text;
			free(path);
		}
	}
	free(line);
	if (cgroups)
		fclose(cgroups);
	return frozen;
}

void process_find(struct process *process)
{
	const struct cow_member *member = process->member;

	if (member->alive && member->pid)
		process->pid = member->pid_namespace == namespace_at("/proc/self/ns/pid") ?
				       member->pid :
				       translate_pid(member);
	if (process->pid && is_frozen(process->pid))
		process->stop = &by_freezer;
	else if (process->pid)
		process->stop = (member->has_lock ? any_thread_stop : thread_stop)(process->pid);
	process->state = !member->alive ? "dead" : process->stop ? "stopped" : "running";
}
