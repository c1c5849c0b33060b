/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which script a Python process runs, from its command line. */
#include <stdlib.h>
#include <string.h>

#include "regions/inspection.h"

/* multiprocessing's spawned workers and its fork server get this with -c. */
#define WORKER_CODE "from multiprocessing."
/* A worker of a worker of a fork server, and then some. */
#define ANCESTORS_MAX 8

/* Strings one after the other, with empty ones after the last. */
struct words {
	char text[8192];
};

static struct words read_words(int pid, const char *name)
{
	FILE *file = fopen(proc_path(pid, name).text, "re");
	struct words words = { "" };

	if (file) {
		words.text[fread(words.text, 1, sizeof(words.text) - 3, file)] = '\0';
		fclose(file);
	}
	return words;
}

static int parent_of(int pid)
{
	struct words status = read_words(pid, "status");
	const char *line = strstr(status.text, "\nPPid:");

	return line ? strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
}

static const char *after(const char *word)
{
	return word + strlen(word) + 1;
}

static char *script_of(int pid, int ancestors)
{
	struct words words = read_words(pid, "cmdline");
	const char *word = after(words.text);

	if (strncmp(basename(words.text), "python", strlen("python")) != 0)
		return NULL;
	for (; word[0] == '-' && word[1]; word = after(word)) {
		/* These letters take a value: the rest of the word, or else the next word. */
		const char *option = word[1] == '-' ? NULL : strpbrk(word, "cmWX");

		if (!strcmp(word, "--check-hash-based-pycs"))
			word = after(word);
		if (!option)
			continue;
		word = option[1] ? option + 1 : after(word);
		if (*option == 'm')
			return formatted("-m %s", word);
		if (*option == 'c')
			return ancestors && strstr(word, WORKER_CODE) ?
				       script_of(parent_of(pid), ancestors - 1) :
				       NULL;
	}
	return *word && strcmp(word, "-") != 0 ? or_die(strdup(word)) : NULL;
}

char *process_script(int pid)
{
	return script_of(pid, ANCESTORS_MAX);
}
