/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm doctor: what works here. Where it can, it tries the real thing on a scratch region. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command.h"
#include "regions/inspection.h"
#include "regions/pages.h"

#define PAGE_WITH_HUGE 4096
#define TRIAL_SIZE ((size_t)4 << 20)
/* The kernel's default, and Docker's /dev/shm with room to spare. */
#define MAPPINGS_USUAL 65530
#define SHM_SMALL ((uint64_t)1 << 30)

enum verdict {
	FINE,
	NOTE, /* something optional is not to be had */
	SLOW, /* a fast path is off, or processes are held up */
	BROKEN,
};

static const struct {
	const char *name, *colour;
} verdicts[] = { { "ok", "32" }, { "note", "36" }, { "slow", "33" }, { "broken", "1;31" } };

/* It frees @detail. @advice is left out if all is fine. */
static json_t *add_check(json_t *checks, const char *name, enum verdict verdict, char *detail,
			 const char *advice)
{
	json_t *row = add_row(checks);

	set_text(row, "name", name);
	set_text(row, "verdict", verdicts[verdict].name);
	set_text(row, "detail", detail);
	json_object_set_new(row, "advice", verdict == FINE ? json_null() : json_text(advice));
	free(detail);
	return row;
}

/* @advice, unless the user has switched the feature off. */
static const char *unless_disabled(const char *feature, const char *advice)
{
	const char *list = getenv("COWSHM_DISABLE");

	return list && strstr(list, feature) ? "COWSHM_DISABLE switches it off: unset that" :
					       advice;
}

/* A page that a device may write cannot be replaced, so in doubt none is. */
static void check_merging(json_t *checks)
{
	FILE *status = fopen("/proc/self/status", "re");
	bool told = false;
	char line[256];

	while (status && !told && fgets(line, sizeof(line), status))
		told = !strncmp(line, "VmPin:", strlen("VmPin:"));
	if (status)
		fclose(status);
	add_check(checks, "merging", told ? FINE : SLOW,
		  formatted("the kernel %s whether devices have pinned memory",
			    told ? "tells" : "does not tell"),
		  "cowshm run --merge leaves memory unmerged, as under gVisor: use cowshm.load()");
}

static void check_deaths(json_t *checks, const char *keeper)
{
	if (!strcmp(keeper, "none"))
		add_check(checks, "deaths", BROKEN,
			  formatted("no lock can be had that shows that a member lives"),
			  "it takes /proc and F_OFD_SETLK, which old releases of gVisor lack");
	else
		add_check(checks, "deaths", strcmp(keeper, "mapping") != 0 ? SLOW : FINE,
			  formatted("a member lives as long as a lock that its %s keeps", keeper),
			  "a mapping keeps no lock here, so closing and exiting take longer");
}

static void check_platform(json_t *checks)
{
	struct cow_platform platform;
	struct utsname system;
	bool scan, pagemap, faster;

	if (uname(&system) || cow_platform_probe(&platform))
		return;
	add_check(checks, "kernel", FINE,
		  formatted("%s %s on %s", system.sysname, system.release, system.machine), NULL);
	add_check(checks, "page-size", FINE,
		  formatted("the kernel's pages are of %s", size_text(platform.page_size).text),
		  NULL);
	add_check(checks, "memory", FINE,
		  formatted("%s within the machine's and the cgroup's limits",
			    size_text(platform.memory).text),
		  NULL);
	add_check(checks, "threads", FINE,
		  formatted("large copies use %d of %" PRIu64 " processors", cow_threads(),
			    platform.processors),
		  NULL);
	faster = !strcmp(platform.simd, "portable") && !strcmp(system.machine, "x86_64");
	add_check(checks, "simd", faster ? NOTE : FINE,
		  formatted("copies use the %s kernels", platform.simd),
		  unless_disabled("avx", "there are faster ones for x86-64 with AVX2 or AVX-512"));
	scan = !strcmp(platform.dirty_pages, "scan");
	pagemap = !strcmp(platform.dirty_pages, "pagemap");
	add_check(checks, "dirty-pages",
		  scan	  ? FINE :
		  pagemap ? NOTE :
			    SLOW,
		  formatted("written pages are found by %s", scan    ? "PAGEMAP_SCAN" :
							     pagemap ? "reading pagemap" :
								       "comparing all pages"),
		  pagemap ? unless_disabled("scan", "Linux 6.7 has the quicker PAGEMAP_SCAN") :
			    unless_disabled("pagemap", "/proc/self/pagemap is missing, closed or "
						       "untrue, as under gVisor"));
	check_deaths(checks, platform.lock_keeper);
	check_merging(checks);
	add_check(checks, "mappings", platform.mappings >= MAPPINGS_USUAL ? FINE : SLOW,
		  formatted("vm.max_map_count is %" PRIu64, platform.mappings),
		  "mapped buffers past a quarter of it are copied: sysctl vm.max_map_count=65530");
}

static uint64_t resident(cow_region *region)
{
	struct stat status;

	return fstat(cow_region_fd(region), &status) ? 0 : status.st_blocks * UINT64_C(512);
}

static void check_reach(json_t *checks, cow_region *region)
{
	cow_region *again;
	int error = cow_region_open(cow_region_name(region), 0, COW_INSPECT, &again);

	add_check(checks, "names", error ? BROKEN : FINE,
		  formatted("%s",
			    error ? cow_last_error() : "a region can be found by its plain name"),
		  "mount /proc, or name regions by a path such as /dev/shm/NAME");
	if (!error)
		cow_region_close(again);
}

static int check_memory(json_t *checks, cow_region *region)
{
	uint64_t huge, before;
	struct pages pages;
	cow_buf *buf;
	void *data;
	bool punched;
	int error = cow_alloc(region, TRIAL_SIZE, 0, &buf);

	if (error)
		return error;
	error = cow_mutable_data(buf, &data);
	if (!error)
		memset(data, 1, TRIAL_SIZE);
	pages = pages_read(region, getpid(), &(struct ranges){ 0 });
	huge = pages.huge;
	pages_free(&pages);
	before = resident(region);
	cow_release(buf);
	if (error || (error = cow_region_trim(region)))
		return error;
	if (PAGE > PAGE_WITH_HUGE)
		add_check(checks, "huge-pages", FINE,
			  formatted("not used, since this kernel's are larger than 2 MiB"), NULL);
	else
		add_check(checks, "huge-pages", huge ? FINE : SLOW,
			  formatted("a new buffer got %s pages", huge ? "huge" : "only small"),
			  unless_disabled("huge",
					  "it takes Linux 6.1, free huge pages, and anything "
					  "but \"deny\" in /sys/kernel/mm/"
					  "transparent_hugepage/shmem_enabled"));
	punched = resident(region) + TRIAL_SIZE <= before;
	add_check(checks, "hole-punch", punched ? FINE : SLOW,
		  formatted("freed memory %s",
			    punched ? "goes back to the system" : "stays with its region"),
		  unless_disabled("punch", "it takes FALLOC_FL_PUNCH_HOLE, which gVisor lacks"));
	return 0;
}

static void check_region(json_t *checks)
{
	cow_region *region = NULL;
	int error = open_scratch_region("doctor", &region);

	if (!error) {
		check_reach(checks, region);
		error = check_memory(checks, region);
	}
	add_check(
		checks, "regions", error ? BROKEN : FINE,
		error ? formatted("%s", cow_last_error()) :
			formatted("a new one works, with a budget of %s",
				  size_text(region_figure(region, COW_STAT_LIMIT)).text),
		"remove that cause; COWSHM_DIR can name another folder for the files behind plain "
		"names");
	cow_region_close(region);
}

static void check_lock(json_t *checks, cow_region *region)
{
	struct inspection inspection;

	if (!inspection_of_lock(&inspection, region) && inspection.locker &&
	    inspection.locker->stop) {
		json_t *row = add_check(checks, "locks", SLOW, lock_warning(&inspection),
					"continue or kill it; the region survives either");

		set_text(row, "region", cow_region_name(region));
		json_object_set_new(row, "lock", lock_json(&inspection));
	}
	inspection_close(&inspection);
}

/* A region that has gone since it was listed, or is damaged, holds nobody up. */
static int check_listed_lock(const char *name, void *checks)
{
	cow_region *region;

	if (!cow_region_open(name, 0, COW_INSPECT, &region))
		check_lock(checks, region);
	return 0;
}

/* Of the region @name, or else of all that can be found. */
static void check_locks(json_t *checks, const char *name)
{
	const char *own = getenv("COWSHM_REGION");
	size_t before = json_array_size(checks);
	cow_region *region;
	int error = name ? cow_region_open(name, 0, COW_INSPECT, &region) :
			   cow_region_list(check_listed_lock, checks);

	if (name && !error)
		check_lock(checks, region);
	else if (!name && !error && own && strchr(own, '/'))
		check_listed_lock(own, checks);
	if (error)
		add_check(checks, "locks", BROKEN, formatted("%s", cow_last_error()),
			  "cowshm ls lists the regions that have a plain name");
	else if (json_array_size(checks) == before)
		add_check(checks, "locks", FINE,
			  formatted("no process is stopped inside the lock of %s",
				    name ? name : "a region with a plain name"),
			  NULL);
}

static void check_limits(json_t *checks)
{
	struct statvfs fs;
	struct rlimit limit;
	uint64_t room = statvfs("/dev/shm", &fs) ? 0 : (uint64_t)fs.f_bavail * fs.f_frsize;

	add_check(checks, "dev-shm", room >= SHM_SMALL ? FINE : NOTE,
		  formatted("/dev/shm has %s free", size_text(room).text),
		  "only regions with a path there need it: use a plain name, or docker run "
		  "--shm-size");
	if (getrlimit(RLIMIT_MEMLOCK, &limit))
		return;
	add_check(checks, "memlock", limit.rlim_cur == RLIM_INFINITY ? FINE : NOTE,
		  formatted("RLIMIT_MEMLOCK is %s", limit.rlim_cur == RLIM_INFINITY ?
							    "unlimited" :
							    size_text(limit.rlim_cur).text),
		  "it bounds cow_pin_resident(): ulimit -l, or docker run --ulimit memlock=-1");
}

/* The tool runs itself under the preload, which must pass without a word on standard error. */
static void check_preload(json_t *checks)
{
	char *self = formatted("/proc/%d/exe", getpid());
	const char *args[] = { "cowshm", "run", self, "--version", NULL };
	posix_spawn_file_actions_t actions;
	FILE *errors = or_die(tmpfile());
	struct text line = { "" };
	int status = -1;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, fileno(errors), STDERR_FILENO);
	if (!posix_spawn(&child, self, &actions, NULL, (char **)args, environ))
		waitpid(child, &status, 0);
	posix_spawn_file_actions_destroy(&actions);
	rewind(errors);
	if (fgets(line.text, sizeof(line.text), errors))
		status = -1;
	add_check(checks, "preload", status ? NOTE : FINE,
		  formatted("cowshm run %s%.*s", status ? "failed: " : "works",
			    (int)strcspn(line.text, "\n"), line.text),
		  "install libcowshm-preload.so beside libcowshm, in a path with no colon");
	fclose(errors);
	free(self);
}

static void check_gpu(json_t *checks)
{
	int count = cow_gpu_count();

	add_check(checks, "gpu", count > 0 ? FINE : NOTE,
		  count > 0 ? formatted("CUDA has %d device%s", count, count > 1 ? "s" : "") :
			      formatted("%s", cow_last_error()),
		  "only the GPU calls need one, with NVIDIA's driver; in a container: docker run "
		  "--gpus "
		  "all");
}

static void print_check(const json_t *row, const char *colour)
{
	char *verdict = formatted("%-8s", text_at(row, "verdict"));

	print_coloured(colour, verdict);
	say("%-13s%s", text_at(row, "name"), text_at(row, "detail"));
	if (*text_at(row, "advice"))
		say("%21s-> %s", "", text_at(row, "advice"));
	free(verdict);
}

static int run(int argc, char **argv)
{
	bool json = wants_json(argc, argv), broken = false;
	const char *region = *operands(argc, argv, 0, 1);
	json_t *checks = or_die(json_array());

	check_platform(checks);
	check_region(checks);
	check_locks(checks, region);
	check_limits(checks);
	check_preload(checks);
	check_gpu(checks);
	for (size_t i = 0; i < json_array_size(checks); i++) {
		const json_t *row = json_array_get(checks, i);
		size_t verdict = FINE;

		while (verdict < BROKEN &&
		       strcmp(text_at(row, "verdict"), verdicts[verdict].name) != 0)
			verdict++;
		broken |= verdict == BROKEN;
		if (!json)
			print_check(row, verdicts[verdict].colour);
	}
	if (json)
		print_json(json_pack("{s:s, s:O}", "version", cow_version(), "checks", checks));
	json_decref(checks);
	return broken ? STATUS_FAILED : STATUS_OK;
}

const struct command doctor_command = {
	.name = "doctor",
	.usage = "[REGION] [--json]",
	.summary = "Say what this kernel, container and GPU support, and what to change",
	.help = "Each line is ok, a note on something optional, slow for a fast path that is off, "
		"or\n"
		"broken. Only the last makes the exit status 1. It also names any process that is\n"
		"stopped inside the lock of REGION, or by default of a region with a plain "
		"name.\n\n"
		"      --json  print JSON\n\n"
		"Example:\n"
		"  cowshm doctor\n",
	.options = (const struct option[]){ JSON_OPTION, HELP_OPTION, { 0 } },
	.run = run,
};
