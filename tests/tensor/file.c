/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What only the C API can reach. The formats are tested through the tool, against their makers. */
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/testing.h"
#include "tensor/fixture.h"

static char folder[] = "/tmp/cowshm-files-XXXXXX";

static void enter_folder(void)
{
	open_region();
	CHECK(mkdtemp(folder) && !chdir(folder));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static void leave_folder(void)
{
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
	close_region();
}

TestSuite(file, .init = enter_folder, .fini = leave_folder);

static int count_files(void)
{
	DIR *here = opendir(".");
	int count = -2;

	while (readdir(here))
		count++;
	closedir(here);
	return count;
}

static cow_buf *pair_of(cow_buf *tensor)
{
	cow_buf **checkpoint = slot();

	OK(cow_checkpoint_create(region, (const char *[]){ "a", "b" },
				 (cow_buf *[]){ tensor, tensor }, 2,
				 &(struct cow_metadata){ "k", "v" }, 1, 0, checkpoint));
	return *checkpoint;
}

Test(file, a_strided_view_larger_than_the_staging_is_saved_in_c_order)
{
	cow_buf **view = slot(), **loaded = slot();
	struct cow_comparison result;

	OK(cow_tensor_permute(iota(SHAPE(1500, 1501, 2)), (int[]){ 2, 1, 0 }, view));
	OK(cow_file_save(*view, "view.npy", NULL));
	OK(cow_file_load(region, "view.npy", NULL, loaded));
	OK(cow_tensor_compare(*view, *loaded, 0, 0, &result));
	cr_assert_eq(result.failures, 0);
}

struct reports {
	int count;
	uint64_t done, total;
};

static int record(uint64_t done, uint64_t total, void *arg)
{
	struct reports *reports = arg;

	cr_assert(reports->count ? done > reports->done && done <= total : !done);
	*reports = (struct reports){ reports->count + 1, done, total };
	return 0;
}

Test(file, progress_rises_from_zero_to_the_total)
{
	struct reports reports = { 0 };
	struct cow_file_options options = { record, &reports };

	OK(cow_file_save(pair_of(iota(SHAPE(1 << 21))), "m.safetensors", &options));
	cr_assert(reports.count > 1 && reports.done == 16 << 20 && reports.total == 16 << 20);
	reports = (struct reports){ 0 };
	OK(cow_file_load(region, "m.safetensors", &options, slot()));
	cr_assert(reports.count > 1 && reports.done == 16 << 20);
}

enum mishap {
	CANCEL,
	DIE,
	TRUNCATE
};

static int strike(uint64_t done, uint64_t total, void *mishap)
{
	(void)total;
	if (!done)
		return 0;
	if (*(enum mishap *)mishap == DIE)
		raise(SIGKILL);
	return *(enum mishap *)mishap == TRUNCATE ? truncate("m.npy", 200) : -ECANCELED;
}

Test(file, a_stopped_or_killed_save_keeps_the_old_file_and_leaves_no_other)
{
	enum mishap mishap = CANCEL;
	struct cow_file_options options = { strike, &mishap, .shard_size = 1 };
	cow_buf *tensor = iota(SHAPE(5)), **loaded = slot();
	pid_t child;

	OK(cow_file_save(iota(SHAPE(2)), "m.npy", NULL));
	FAILS(cow_file_save(tensor, "m.npy", &options), ECANCELED, "save m.npy: stopped");
	FAILS(cow_file_save(pair_of(tensor), "m.json", &options), ECANCELED, "m-00002-of-00002");
	mishap = DIE;
	IN_CHILD (child)
		cow_file_save(tensor, "m.npy", &options);
	EQUAL(t_wait(child), SIGKILL);
	cr_assert_eq(count_files(), 1);
	OK(cow_file_load(region, "m.npy", NULL, loaded));
	expect_shape(*loaded, SHAPE(2));
}

Test(file, a_file_that_changes_during_the_load_is_an_error)
{
	enum mishap mishap = TRUNCATE;

	OK(cow_file_save(iota(SHAPE(1000)), "m.npy", NULL));
	FAILS(cow_file_load(region, "m.npy", &(struct cow_file_options){ strike, &mishap }, slot()),
	      EBADMSG, "load m.npy: it changed");
}

Test(file, what_a_format_cannot_hold_is_refused)
{
	cow_buf *tensor = iota(SHAPE(1)), **bundle = slot();
	struct cow_file_options options = { .tensor_name = "\xff" };

	FAILS(cow_file_save(pair_of(tensor), "m.npy", NULL), ENOTSUP, "has 2");
	FAILS(cow_file_save(tensor, "m.safetensors", &options), ENOTSUP, "UTF-8");
	options.tensor_name = "__metadata__";
	FAILS(cow_file_save(tensor, "m.safetensors", &options), ENOTSUP, "reserves");
	OK(cow_bundle_create(region, "x", 1, &tensor, 1, bundle));
	FAILS(cow_file_save(*bundle, "m", NULL), ENOTSUP, "only bytes");
	OK(cow_ragged_set(tensor, &(struct cow_level){ (int64_t[]){ 0, 1 }, 1 }, 1));
	FAILS(cow_file_save(tensor, "m.npy", NULL), ENOTSUP, "ragged");
	cr_assert_eq(count_files(), 0);
}

Test(file, a_file_with_stray_bytes_loads_or_is_refused_by_name)
{
	static const char *const paths[] = { "m.npy", "m.safetensors" };
	static const char strays[] = "\0\xff 019-,:'\"()[]{}Le.";
	cow_buf *tensor = iota(SHAPE(2, 3));

	for (int i = 0; i < 2; i++) {
		char good[512];
		int fd, size, refused = 0;

		OK(cow_file_save(i ? pair_of(tensor) : tensor, paths[i], NULL));
		fd = open(paths[i], O_RDWR);
		size = read(fd, good, sizeof(good));
		for (int round = 0; round < 3000; round++) {
			cow_buf *loaded = NULL;
			int error;

			EQUAL(pwrite(fd, good, size, 0), size);
			for (int64_t n = draw(2); n >= 0; n--)
				EQUAL(pwrite(fd, &strays[draw(sizeof(strays))], 1, draw(size)), 1);
			error = cow_file_load(region, paths[i], NULL, &loaded);
			CHECK(!error || error == -EBADMSG || error == -ENOTSUP);
			CHECK(!error || t_error_says(paths[i]));
			refused += error != 0;
			cow_release(loaded);
		}
		close(fd);
		cr_assert(refused > 1500 && refused < 3000);
	}
}

static int make_save_and_load(void)
{
	cow_buf *list = NULL, *joined = NULL, *string = NULL, *checkpoint = NULL, *loaded = NULL;
	cow_strings *builder = NULL;
	int error = cow_strings_open(&builder) || cow_strings_append(builder, "abc", 3) ||
		    cow_strings_pack(builder, region, &list) ||
		    cow_tensor_concat((cow_buf *[]){ list, list }, 2, 0, 0, &joined) ||
		    cow_ragged_sequence(joined, 0, 1, &string) ||
		    cow_checkpoint_create(region, (const char *[]){ "a", "b" },
					  (cow_buf *[]){ string, string }, 2, NULL, 0, 0,
					  &checkpoint) ||
		    cow_file_save(checkpoint, "m.json",
				  &(struct cow_file_options){ .shard_size = 1 }) ||
		    cow_file_load(region, "m.json", NULL, &loaded);

	if (!error)
		cr_assert_arr_eq(cow_data(loaded), "abc", 3);
	cow_strings_close(builder);
	cow_release(list);
	cow_release(joined);
	cow_release(string);
	cow_release(checkpoint);
	cow_release(loaded);
	return error;
}

Test(file, a_failure_of_any_allocation_or_system_call_leaves_nothing_behind)
{
	int failures = 0;

	for (unsigned nth = 1, left = 0; !left; nth++) {
		cw_testing_fail(nth);
		failures += make_save_and_load();
		left = cw_testing_fail(0);
		cr_assert_eq(t_stat(region, COW_STAT_USED), 0, "after failure %u", nth);
		cr_assert(count_files() == 0 || count_files() == 3);
	}
	cr_assert_gt(failures, 15);
}

static bool matches(const cow_buf *buf, const char *path)
{
	bool same;

	OK(cow_file_matches(buf, path, NULL, &same));
	return same;
}

Test(file, a_file_matches_only_the_buffer_that_loading_it_gives)
{
	cow_buf *tensor = iota(SHAPE(300, 400)), *pair = pair_of(tensor);
	cow_buf **edited = slot(), **bare = slot();
	void *data;
	bool same;

	OK(cow_file_save(tensor, "t.npy", NULL));
	OK(cow_file_save(pair, "p.json", &(struct cow_file_options){ .shard_size = 1 }));
	CHECK(matches(tensor, "t.npy") && matches(pair, "p.json"));
	CHECK(!matches(pair, "t.npy") && !matches(tensor, "p.json"));
	CHECK(!matches(iota(SHAPE(400, 300)), "t.npy"));
	OK(cow_clone(pair, edited));
	OK(cow_mutable_data(*edited, &data));
	((char *)data)[cow_size(pair) - 1] ^= 1;
	CHECK(!matches(*edited, "p.json"));
	OK(cow_checkpoint_create(region, (const char *[]){ "a", "b" },
				 (cow_buf *[]){ tensor, tensor }, 2, NULL, 0, 0, bare));
	OK(cow_file_save(*bare, "bare.safetensors", NULL));
	CHECK(matches(*bare, "bare.safetensors"));
	CHECK(!matches(*bare, "p.json") && !matches(pair, "bare.safetensors"));
	FAILS(cow_file_matches(tensor, "absent", NULL, &same), ENOENT, "absent");
	FAILS(cow_file_matches(NULL, "t.npy", NULL, &same), EINVAL, "NULL");
}
