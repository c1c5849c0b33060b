/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm check: verify a region's shared structures. */
#include <errno.h>

#include "command.h"

static int run(int argc, char **argv)
{
	bool json = false, joining = false;
	cow_region *region = NULL;
	const char *name, *verdict;
	int error, status;

	for (int option; (option = next_option(argc, argv)) != -1;)
		*(option == 'j' ? &json : &joining) = true;
	name = *operands(argc, argv, 1, 1);
	error = cow_region_open(name, 0, joining ? COW_EXISTING : COW_INSPECT, &region);
	if (!error)
		error = cow_region_check(region);
	verdict = error == -EUCLEAN ? "damaged" : error == -EBUSY ? "busy" : "sound";
	status = error == -EBUSY ? STATUS_UNDECIDED : error ? STATUS_FAILED : STATUS_OK;
	if (json && (!error || error == -EUCLEAN || error == -EBUSY))
		print_json(json_pack("{s:o, s:s, s:o}", "region", json_text(name), "verdict",
				     verdict, "detail",
				     error ? json_text(cow_last_error()) : json_null()));
	else if (error == -EBUSY)
		complain("%s, with --lock", cow_last_error());
	else if (!status_of(error))
		say("%s: sound", name);
	cow_region_close(region);
	return status;
}

const struct command check_command = {
	.name = "check",
	.usage = "REGION [--lock] [--json]",
	.summary = "Verify a region's shared structures",
	.help = "The exit status is 0 if it is sound, 1 if it is damaged or cannot be opened, and "
		"3\n"
		"if it never held still for long enough.\n\n"
		"      --lock  join the region and hold its lock meanwhile, so that its members "
		"wait\n"
		"      --json  print JSON\n\n"
		"Examples:\n"
		"  cowshm check /dev/shm/models\n"
		"  cowshm check train --lock\n",
	.options =
		(const struct option[]){
			{ "lock", no_argument, NULL, 'l' }, JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
