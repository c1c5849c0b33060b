/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A save of shards is one step for whoever reads them, wherever it is stopped or killed. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tensor/fixture.h"

#define INDEX "m.safetensors.index.json"

/* Syncing is free there. */
static char folder[] = "/dev/shm/cowshm-shards-XXXXXX";

/* Gives how many there were. */
static size_t remove_all(const char *pattern)
{
	size_t count = 0;
	glob_t found;

	glob(pattern, GLOB_PERIOD, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		count += !unlink(found.gl_pathv[i]);
	globfree(&found);
	return count;
}

static void enter_folder(void)
{
	open_region();
	CHECK(mkdtemp(folder) && !chdir(folder));
}

static void leave_folder(void)
{
	remove_all("*");
	rmdir(folder);
	close_region();
}

TestSuite(shards, .init = enter_folder, .fini = leave_folder, .timeout = 120);

/* Every byte of its three tensors is @version. */
static cow_buf *model(int version)
{
	cow_buf **tensor = slot(), **checkpoint = slot();
	void *data;

	OK(cow_tensor_alloc(region, COW_UINT8, SHAPE(64), 0, tensor));
	OK(cow_mutable_data(*tensor, &data));
	memset(data, version, 64);
	OK(cow_checkpoint_create(region, (const char *[]){ "a", "b", "c" },
				 (cow_buf *[]){ *tensor, *tensor, *tensor }, 3, NULL, 0, 0,
				 checkpoint));
	return *checkpoint;
}

static int save(const cow_buf *checkpoint)
{
	return cow_file_save(checkpoint, INDEX, &(struct cow_file_options){ .shard_size = 1 });
}

/* The version in the folder, which must be whole, or 0 if it has no checkpoint. */
static int version_found(const struct cow_file_options *options)
{
	const uint8_t *bytes;
	cow_buf *loaded;
	int error = cow_file_load(region, ".", options, &loaded), version;

	if (error == -EISDIR)
		return 0;
	OK(error);
	EQUAL(cow_size(loaded), 3 * 64);
	bytes = cow_data(loaded);
	version = bytes[0];
	for (size_t i = 0; i < cow_size(loaded); i++)
		EQUAL(bytes[i], version);
	cow_release(loaded);
	return version;
}

static pid_t start_traced_save(const cow_buf *checkpoint)
{
	pid_t child;
	int status;

	IN_CHILD (child) {
		if (!ptrace(PTRACE_TRACEME, 0, 0, 0) && !raise(SIGSTOP))
			OK(save(checkpoint));
		_exit(0);
	}
	EQUAL(waitpid(child, &status, 0), child);
	if (!WIFSTOPPED(status))
		cr_skip_test("ptrace is forbidden here");
	return child;
}

/* Let it make @calls system calls. False if it has ended. */
static bool advance(pid_t child, int calls)
{
	int status;

	for (int stops = 0; stops < 2 * calls; stops++) {
		OK(ptrace(PTRACE_SYSCALL, child, 0, 0));
		EQUAL(waitpid(child, &status, 0), child);
		if (!WIFSTOPPED(status)) {
			EQUAL(status, 0);
			return false;
		}
	}
	return true;
}

/* With @linked, the second shard is a link to another file system, so it gets no hard link. */
static void kill_after_each_call(bool replaces, bool linked)
{
	cow_buf *old = model(1), *new = model(2), *later = model(3);
	char elsewhere[] = "/tmp/cowshm-shard-XXXXXX", target[64];
	int seen[3] = { 0 }, last = 0;
	bool killed = true;

	CHECK(mkdtemp(elsewhere));
	snprintf(target, sizeof(target), "%s/blob", elsewhere);
	for (int calls = 0; killed; calls++) {
		pid_t child;
		int version;

		if (linked)
			OK(symlink(target, "m-00002-of-00003.safetensors"));
		if (replaces)
			OK(save(old));
		child = start_traced_save(new);
		killed = advance(child, calls);
		if (killed) {
			OK(kill(child, SIGKILL));
			EQUAL(t_wait(child), SIGKILL);
		}
		version = version_found(NULL);
		CHECK(version >= last && (version == 2 || version == replaces));
		seen[last = version]++;
		OK(save(later));
		EQUAL(version_found(NULL), 3);
		EQUAL(remove_all("m*"), 4);
		remove_all("*");
	}
	OK(chdir(elsewhere));
	remove_all("*");
	OK(chdir(folder));
	OK(rmdir(elsewhere));
	cr_assert(seen[replaces] > 20 && seen[2] > 2);
}

Test(shards, a_killed_save_leaves_the_old_checkpoint_or_the_new)
{
	kill_after_each_call(true, false);
}

Test(shards, a_killed_save_leaves_one_or_the_other_without_hard_links_too)
{
	kill_after_each_call(true, true);
}

Test(shards, a_killed_first_save_leaves_nothing_that_loads_or_all)
{
	kill_after_each_call(false, false);
}

static int give_up_at_third_end(uint64_t done, uint64_t total, void *arg)
{
	return done == total && ++*(int *)arg == 3 ? -ECANCELED : 0;
}

Test(shards, a_save_need_not_wait_for_a_stopped_one)
{
	int ends = 0;
	struct cow_file_options impatient = { give_up_at_third_end, &ends, .shard_size = 1 };
	cow_buf *third = model(3);
	pid_t child;

	OK(save(model(1)));
	child = start_traced_save(model(2));
	while (version_found(NULL) == 1)
		CHECK(advance(child, 1));
	EQUAL(cow_file_save(third, INDEX, &impatient), -ECANCELED);
	cow_set_timeout(0);
	EQUAL(save(third), -ETIMEDOUT);
	CHECK(t_error_says("another process is saving"));
	OK(cow_file_save(third, "other.json", NULL));
	EQUAL(version_found(NULL), 2);
	OK(kill(child, SIGKILL));
	EQUAL(t_wait(child), SIGKILL);
	OK(save(third));
	EQUAL(version_found(NULL), 3);
}

static int save_meanwhile(uint64_t done, uint64_t total, void *arg)
{
	cow_buf **next = arg;

	(void)total;
	if (!done && *next)
		OK(save(*next));
	*next = NULL;
	return 0;
}

Test(shards, a_load_that_meets_a_save_starts_again)
{
	cow_buf *next = model(2);

	OK(save(model(1)));
	EQUAL(version_found(&(struct cow_file_options){ save_meanwhile, &next }), 2);
}

Test(shards, two_savers_and_a_reader_never_mix_versions)
{
	cow_buf *versions[] = { model(1), model(2) };
	pid_t savers[2];

	OK(save(versions[0]));
	for (int i = 0; i < 2; i++) {
		IN_CHILD (savers[i]) {
			for (int round = 0; round < 300; round++) {
				cow_buf *loaded;
				const char *bytes;

				OK(save(versions[i]));
				if (cow_file_load(region, INDEX, NULL, &loaded)) {
					CHECK(t_error_says("changed while"));
					continue;
				}
				bytes = cow_data(loaded);
				CHECK(bytes[0] == bytes[64] && bytes[0] == bytes[128]);
				cow_release(loaded);
			}
		}
	}
	for (int i = 0; i < 2; i++)
		EQUAL(t_wait(savers[i]), 0);
	CHECK(version_found(NULL));
	EQUAL(remove_all("*"), 4);
}
