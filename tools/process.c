/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the kernel says of a member, in /proc. */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "look.h"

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

/* The last tab-separated word of a line of the process's status, or "". */
static struct text status_word(int pid, const char *key)
{
	FILE *file = fopen(proc_path(pid, "status").text, "re");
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

		if (pid && namespace_at(proc_path(pid, "ns/pid").text) == member->pid_namespace &&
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
