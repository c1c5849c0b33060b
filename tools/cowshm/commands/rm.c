/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm rm: remove a name or a region. */
#include "command.h"

static int run(int argc, char **argv)
{
	cow_region *region = NULL;
	int error, status;
	char **args;

	next_option(argc, argv);
	args = operands(argc, argv, 1, 2);
	if (!args[1])
		return status_of(cow_region_remove(args[0]));
	error = cow_region_open(args[0], 0, COW_EXISTING, &region);
	if (!error)
		error = cow_unpublish(region, args[1]);
	/* Whoever removes a name wants the memory back, not kept warm. */
	status = status_of(error ? error : cow_region_trim(region));
	cow_region_close(region);
	return status;
}

const struct command rm_command = {
	.name = "rm",
	.usage = "REGION [NAME]",
	.summary = "Remove a name, or a whole region",
	.help = "Processes that use it go on undisturbed. Its memory comes back when they let "
		"go.\n\n"
		"Examples:\n"
		"  cowshm rm /dev/shm/models gpt2\n"
		"  cowshm rm /dev/shm/models\n",
	.options = (const struct option[]){ HELP_OPTION, { 0 } },
	.run = run,
};
