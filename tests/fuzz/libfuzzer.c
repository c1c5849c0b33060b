/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* FUZZ_TARGET names the target. If FUZZ_CORPUS names a folder, the seeds are put in it first. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compat/scratch.h"
#include "fuzz/fuzz.h"
#include "os/util.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct fuzz_target *target;

static void keep_seed(const void *data, size_t size, int expected)
{
	static unsigned count;
	char path[PATH_MAX];

	(void)expected;
	snprintf(path, sizeof(path), "%s/seed-%u", getenv("FUZZ_CORPUS"), count++);
	t_write_file(path, data, size);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const struct fuzz_target *all[] = { &fuzz_ticket, &fuzz_region, &fuzz_npy,
					    &fuzz_npz,	  &fuzz_gguf,	&fuzz_safetensors };
	const char *name = getenv("FUZZ_TARGET");

	(void)argc;
	for (size_t i = 0; name && i < CW_COUNT(all); i++)
		if (!strcmp(name, all[i]->name))
			target = all[i];
	if (!target) {
		fprintf(stderr,
			"%s: set FUZZ_TARGET to ticket, region, npy, npz, gguf or safetensors\n",
			**argv);
		exit(2);
	}
	if (getenv("FUZZ_CORPUS"))
		target->seeds(keep_seed);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	target->run(data, size);
	return 0;
}
