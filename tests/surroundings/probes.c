/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* File systems that lack what safety assumes: real ones, and system calls that fail or lie. */
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "surroundings/fixture.h"

#define PUNCH (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)

static void store_a_region(void)
{
	s_holder_end(s_holder("./stored", NULL));
}

static void expect_refusals(int code, const char *words)
{
	cow_region *region;

	FAILS(cow_region_open("./stored", 0, 0, &region), code, words);
	FAILS(cow_region_open("./stored", 0, COW_INSPECT, &region), code, words);
	FAILS(cow_region_open("./fresh", 0, 0, &region), code, words);
}

CASE(probes, locks_that_fail_or_exclude_nobody_are_refused)
{
	const int codes[] = { ENOLCK, EINVAL, 0 };
	cow_region *region;

	store_a_region();
	for (size_t i = 0; i < CW_COUNT(codes); i++) {
		APART () {
			const char *words = codes[i] ? "cannot lock" : "others do not see";

			s_fake(SYS_fcntl, 1, F_OFD_SETLK, codes[i]);
			expect_refusals(ENOLCK, words);
			FAILS(cow_region_open("plain", 0, 0, &region), ENOLCK, words);
		}
	}
	EQUAL(access("fresh", F_OK), -1);
	CHECK(s_marked("./stored"));
}

CASE(probes, reads_that_miss_what_mappings_wrote_are_refused)
{
	store_a_region();
	APART () {
		s_fake(SYS_pread64, 3, offsetof(struct cw_header, last_member), 0);
		expect_refusals(ENOTSUP, "disagree");
	}
	CHECK(s_marked("./stored"));
}

CASE(probes, a_region_of_another_page_size_is_refused_by_name_and_left_alone)
{
	const size_t summed = offsetof(struct cw_identity, id);
	struct cw_identity identity;
	cow_region *region;
	int fd;

	store_a_region();
	fd = open("stored", O_RDWR);
	EQUAL(pread(fd, &identity, sizeof(identity), 0), sizeof(identity));
	EQUAL(identity.page_size, getpagesize());
	identity.page_size = 32 * KIB;
	identity.checksum = cw_hash((char *)&identity + summed, sizeof(identity) - summed);
	EQUAL(pwrite(fd, &identity, sizeof(identity), 0), sizeof(identity));
	FAILS(cow_region_open("./stored", 0, 0, &region), ENOTSUP, "page size is 32 KiB");
	FAILS(cow_region_open_fd(fd, COW_INSPECT, &region), ENOTSUP, "page size is 32 KiB");
	OK(cow_region_remove("./stored"));
}

CASE(probes, a_member_on_another_machine_is_refused)
{
	cow_region *region;
	int fd;

	/* As over NFS: its route is another, its lock shows, and its mappings are not here. */
	store_a_region();
	fd = open("stored", O_RDWR);
	EQUAL(pwrite(fd, "elsewise", 8, offsetof(struct cw_header, route)), 8);
	OK(cw_os_lock_byte(fd, 1, F_WRLCK));
	FAILS(cow_region_open("./stored", 0, 0, &region), EXDEV, "another machine");
	OK(close(fd));
	CHECK(s_marked("./stored"));
}

CASE(probes, a_container_with_a_boot_id_of_its_own_shares_a_region)
{
	struct holder holder = s_holder("./region", NULL);

	APART () {
		s_own_mounts();
		OK(mount("/proc/version", "/proc/sys/kernel/random/boot_id", "", MS_BIND, NULL));
		s_trample("./region", 2);
	}
	s_holder_end(holder);
}

static void expect_zeros_after_reuse(const char *name)
{
	cow_region *region = s_open(name, 0);

	OK(cow_region_set(region, COW_SET_WARM_BYTES, 0));
	for (unsigned round = 0; round < 4; round++) {
		cow_buf *buf;
		char *data;

		OK(cow_alloc(region, 6 * MIB, COW_ZERO | (round & 1 ? COW_SPARSE : 0), &buf));
		data = t_mutable(buf);
		CHECK(!data[0] && !memcmp(data, data + 1, 6 * MIB - 1));
		memset(data, 'A', 6 * MIB);
		cow_release(buf);
		OK(cow_region_trim(region));
	}
	t_region_done(region);
}

CASE(probes, punching_that_does_nothing_is_not_relied_on)
{
	s_fake(SYS_fallocate, 1, PUNCH, 0);
	expect_zeros_after_reuse("./region");
}

CASE(probes, a_full_disk_is_an_error_though_fallocate_lies_or_is_missing)
{
	const int codes[] = { 0, EOPNOTSUPP };

	s_own_mounts();
	OK(mkdir("small", 0700));
	/* Each also as before Linux 5.14. */
	for (size_t i = 0; i < 2 * CW_COUNT(codes); i++) {
		APART () {
			cow_region *region;
			cow_buf *buf;
			int count = 0, err;

			OK(mount("tmpfs", "small", "tmpfs", 0, "size=12m"));
			s_fake(SYS_fallocate, 1, 0, codes[i % 2]);
			if (i >= 2)
				s_fake(SYS_madvise, 2, MADV_POPULATE_WRITE, EINVAL);
			region = s_open("small/region", 0);
			for (; !(err = cow_alloc(region, 4 * MIB, 0, &buf)); count++)
				t_fill(t_mutable(buf), 4 * MIB, 1);
			FAILS(err, ENOSPC, "file system is full");
			EQUAL(count, 2);
		}
	}
}

CASE(probes, creating_is_exclusive_without_rename_noreplace)
{
	const char *const names[] = { "./region", "plain" };
	cow_region *region;

	s_fake(SYS_renameat2, 4, RENAME_NOREPLACE, EINVAL);
	for (size_t i = 0; i < CW_COUNT(names); i++) {
		struct holder holder = s_holder(names[i], NULL);

		FAILS(cow_region_open(names[i], 0, COW_EXCL, &region), EEXIST, names[i]);
		CHECK(s_marked(names[i]));
		s_holder_end(holder);
	}
}

CASE(probes, a_copy_in_a_folder_that_takes_no_scratch_file_works)
{
	store_a_region();
	OK(mkdir("shut", 0700));
	OK(system("cp --sparse=never stored shut/copy"));
	OK(chmod("shut", 0500));
	APART () {
		t_drop_capabilities();
		CHECK(s_open("shut/copy", 0)->core.cannot_punch);
		CHECK(s_marked("shut/copy"));
		s_trample("shut/copy", 1);
	}
	OK(chmod("shut", 0700));
}

CASE(probes, a_pagemap_that_shows_no_written_page_is_not_believed)
{
	struct cow_platform platform;
	cow_region *region;
	cow_buf *buf;
	char *data;

	s_own_mounts();
	s_need(!mount("/dev/zero", "/proc/thread-self/pagemap", "", MS_BIND, NULL),
	       "nothing can be mounted over pagemap");
	s_fake(SYS_ioctl, ANY, 0, 0);
	region = s_open("plain", 0);
	buf = t_buffer(region, MIB, 0, 1);
	data = t_map(buf);
	OK(cow_publish(buf, "x"));
	t_fill(data, MIB, 2);
	CHECK(t_holds(t_clone(buf), 2) && t_holds(t_lookup(region, "x"), 1));
	OK(cow_platform_probe(&platform));
	CHECK(!strcmp(platform.dirty_pages, "compare"));
}

CASE(probes, a_watch_fires_where_empty_datagrams_are_lost)
{
	struct pollfd ready = { .events = POLLIN };
	cow_region *region = s_open("plain", 0);
	cow_queue *queue;
	cow_watch *watch;
	cow_buf *item;

	s_fake(SYS_sendto, 2, 0, 0);
	OK(cow_queue_open(region, "queue", 4, COW_PRODUCER | COW_CONSUMER, &queue));
	OK(cow_queue_watch(queue, COW_CONSUMER, &watch));
	ready.fd = cow_watch_fd(watch);
	OK(cow_watch_arm(watch));
	OK(cow_queue_push(queue, t_buffer(region, 10, 0, 1), 0, 0));
	EQUAL(poll(&ready, 1, 10000), 1);
	OK(cow_queue_pop(queue, 0, &item, NULL));
	OK(cow_watch_arm(watch));
	EQUAL(poll(&ready, 1, 0), 0);
}

static void mount_fuse(const char *options)
{
	struct statfs before, now;
	pid_t server;

	s_need(!system("command -v bindfs >/dev/null"), "bindfs is not installed");
	s_need(!access("/dev/fuse", R_OK | W_OK), "/dev/fuse cannot be opened");
	s_own_mounts();
	OK(mkdir("under", 0700));
	OK(mkdir("fuse", 0700));
	OK(statfs("fuse", &before));
	IN_CHILD (server)
		execlp("bindfs", "bindfs", "-f", "--no-allow-other", "-o", options, "under", "fuse",
		       NULL);
	for (int tries = 0; !statfs("fuse", &now) && now.f_type == before.f_type; tries++) {
		s_need(tries < 500, "FUSE cannot be mounted in a user namespace here");
		usleep(10000);
	}
}

CASE(probes, regions_and_plain_names_work_on_fuse)
{
	const char *const names[] = { "fuse/region", "plain" };

	mount_fuse("rw");
	setenv("COWSHM_DIR", "fuse", 1);
	for (size_t i = 0; i < CW_COUNT(names); i++) {
		struct holder holder = s_holder(names[i], NULL);

		CHECK(s_marked(names[i]));
		s_trample(names[i], 2);
		s_holder_end(holder);
	}
	expect_zeros_after_reuse("fuse/other");
	CHECK(s_marked("under/region"));
}

CASE(probes, routes_through_fuse_that_share_no_pages_are_not_used_at_once)
{
	const char *const pairs[][2] = { { "fuse/a", "under/a" },
					 { "under/b", "fuse/b" },
					 { "fuse/c", "fuse/link" } };
	cow_region *region;

	mount_fuse("rw");
	for (size_t i = 0; i < CW_COUNT(pairs); i++) {
		struct holder holder = s_holder(pairs[i][0], NULL);

		if (i == 2)
			OK(link(pairs[i][0], pairs[i][1]));
		FAILS(cow_region_open(pairs[i][1], 0, 0, &region), EXDEV, "same mount");
		s_holder_end(holder);
	}
}

CASE(probes, fuse_without_shared_mappings_is_refused)
{
	cow_region *region;

	mount_fuse("direct_io");
	FAILS(cow_region_open("fuse/region", 0, 0, &region), ENODEV, "cannot map files");
}
