/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm get: save what a name holds. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "command.h"

static int save(cow_region *region, const char *name, const char *output, uint64_t shard_size)
{
	struct progress progress;
	struct cow_file_options options = progress_start(&progress, "saving");
	cow_buf *buf;
	int error = lookup_path(region, name, &options.tensor_name, &buf);

	if (error)
		return error;
	options.shard_size = shard_size;
	catch_stop_signals();
	signal(SIGXFSZ, SIG_IGN); /* an error, and so a clean end, instead */
	error = cow_file_save(buf, output, &options);
	progress_end(&progress);
	cow_release(buf);
	return error;
}

static int run(int argc, char **argv)
{
	const char *output = NULL, *ending;
	uint64_t shard_size = 0;
	cow_region *region = NULL;
	int option, error, status;
	char **args;

	while ((option = next_option(argc, argv)) != -1) {
		if (option == 'o')
			output = optarg;
		else
			shard_size = parse_size("--shard-size", optarg);
	}
	args = operands(argc, argv, 2, 2);
	if (!output)
		usage_error("-o FILE is missing");
	ending = strrchr(output, '.');
	if (shard_size && (!ending || strcasecmp(ending, ".json") != 0))
		usage_error("--shard-size needs an index, such as -o model.safetensors.index.json");
	if (!strcmp(output, "-")) {
		if (isatty(STDOUT_FILENO))
			usage_error("-o -: standard output is a terminal");
		output = "/dev/stdout";
	}
	error = cow_region_open(args[0], 0, COW_EXISTING, &region);
	status = status_of(error ? error : save(region, args[1], output, shard_size));
	cow_region_close(region);
	return status;
}

const struct command get_command = {
	.name = "get",
	.usage = "REGION NAME[/TENSOR] -o FILE [--shard-size SIZE]",
	.summary = "Save a checkpoint, or one tensor, to a file",
	.help = "FILE's ending picks the format: .npy, .safetensors, or .json for an index with "
		"shards.\n"
		"FILE appears whole or not at all.\n\n"
		"  -o, --output FILE      where to save it; - for standard output\n"
		"      --shard-size SIZE  the most data in one shard; by default 5GB\n\n"
		"Examples:\n"
		"  cowshm get /dev/shm/models gpt2 -o copy.safetensors\n"
		"  cowshm get /dev/shm/models gpt2/wte.weight -o wte.npy\n",
	.short_options = "o:",
	.options = (const struct option[]){ { "output", required_argument, NULL, 'o' },
					    { "shard-size", required_argument, NULL, 's' },
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
