/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The environment's settings, the region, and the report. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <ucontext.h>
#include <unistd.h>

#include "preload/preload.h"

#define MIN_SIZE_DEFAULT CW_HUGE
/* Many of a model's tensors are under 2 MiB. NumPy, joblib and asyncio read in just over 256 KiB.
 */
#define MIN_SIZE_MERGING ((size_t)288 << 10)
/* Room for the temporaries of an expression over arrays of 64 MiB. */
#define WARM_DEFAULT ((size_t)256 << 20)

size_t cw_min_size = SIZE_MAX;
size_t cw_warm_cap = WARM_DEFAULT;
bool cw_all_locked;
/* load.c has the other definition. */
__attribute__((weak)) bool cw_merging;

/* Copies, because programs clear their environment, or write their title over it. */
static char *region_name, *tally_path;
static bool reporting;

static struct cw_tally own_tally, *tally = &own_tally;

/*
 * Two callers allocate while they cannot be called: libcowshm, under its own locks, and the dynamic
 * linker, in the middle of updating the thread-local storage that libcowshm uses. And
 * jemalloc's operator new may call malloc(), though its operator delete does not call free().
 */
static struct segment {
	uintptr_t inside, start, size;
} exempt[3];

bool cw_exempt(const void *caller)
{
	for (size_t i = 0; i < CW_COUNT(exempt); i++)
		if ((uintptr_t)caller - exempt[i].start < exempt[i].size)
			return true;
	return false;
}

static int find_exempt(struct dl_phdr_info *object, size_t size, void *unused)
{
	uintptr_t start = UINTPTR_MAX, end = 0;

	(void)size, (void)unused;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *header = &object->dlpi_phdr[i];

		if (header->p_type != PT_LOAD)
			continue;
		start = MIN(start, object->dlpi_addr + header->p_vaddr);
		end = MAX(end, object->dlpi_addr + header->p_vaddr + header->p_memsz);
	}
	for (size_t i = 0; i < CW_COUNT(exempt); i++)
		if (exempt[i].inside && exempt[i].inside >= start && exempt[i].inside < end)
			exempt[i] = (struct segment){ 0, start, end - start };
	return 0;
}

void cw_count_change(enum cw_count which, int64_t blocks, int64_t bytes)
{
	struct cw_tally *to = cw_acquire(&tally);

	if (!reporting && !tally_path)
		return;
	cw_add(&to->counts[which].blocks, blocks);
	cw_add(&to->counts[which].bytes, bytes);
}

void cw_count(enum cw_count which, size_t bytes)
{
	cw_count_change(which, 1, (int64_t)bytes);
}

/* The process in the path may have ended, and its number be another's. */
static void join_tally(void)
{
	static const char wanted[] = "/memfd:" CW_TALLY_NAME " (deleted)";
	char link[sizeof(wanted) + 1] = "";
	void *shared;
	int fd;

	if (readlink(tally_path, link, sizeof(wanted)) < 0 || strcmp(link, wanted) != 0)
		return;
	fd = open(tally_path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return;
	shared = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (shared != MAP_FAILED)
		cw_release(&tally, shared);
}

/* A region's window would take address space that the program has been promised. */
static bool space_is_limited(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

static cow_region *region;

static void open_region(void)
{
	const char *name = region_name ? region_name : secure_getenv("COWSHM_REGION");
	/* A guest starts no thread while others can get in without one. */
	unsigned serve = cw_merging && prctl(PR_GET_DUMPABLE) != 1 ? COW_SERVE : 0;

	if (!name || !*name)
		name = cw_merging ? CW_MERGE_REGION : NULL;
	if (tally_path)
		join_tally();
	if (space_is_limited())
		return;
	if (!cow_region_open(name, 0, COW_HIGH_FD | serve, &region))
		cw_descriptor_guard(region);
	else if (reporting)
		dprintf(STDERR_FILENO, "cowshm: %s\n", cow_last_error());
}

/* Opening takes over 20 KiB of stack, which a small thread or a coroutine does not have. */
static void open_on_own_stack(void)
{
	static char stack[256 << 10];
	static ucontext_t caller, opener;

	getcontext(&opener);
	opener.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	opener.uc_link = &caller;
	makecontext(&opener, open_region, 0);
	swapcontext(&caller, &opener);
}

cow_region *cw_the_region(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_on_own_stack);
	return region;
}

bool cw_region_is_open(void)
{
	return cw_load(&region);
}

void cw_setup_in_child(void)
{
	own_tally = (struct cw_tally){ 0 };
}

static char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? strdup(value) : NULL;
}

/* The variable is a number and perhaps a unit: K and KiB are 1,024, KB is 1,000. */
static bool read_size(const char *name, size_t least, size_t *out)
{
	static const char prefixes[] = "KMGTP";
	const char *text = secure_getenv(name), *prefix;
	char *unit;
	double size;

	if (!text || !*text)
		return true;
	size = strtod(text, &unit);
	size = unit == text ? -1 : size;
	unit += strspn(unit, " ");
	prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	for (const char *at = prefixes; prefix && at <= prefix; at++)
		size *= unit[1] == 'B' || unit[1] == 'b' ? 1000 : 1024;
	if (prefix)
		unit += 1 + (unit[1] == 'i' || unit[1] == 'I');
	unit += *unit == 'B' || *unit == 'b';
	if (!unit[strspn(unit, " \t\r\n")] && size >= (double)least && size < (double)INT64_MAX) {
		*out = (size_t)size;
		return true;
	}
	dprintf(STDERR_FILENO,
		"cowshm: %s is no size of %zu bytes or more, such as 8M: nothing is diverted\n",
		name, least);
	return false;
}

/* Until this has run, everything goes to the next allocator. */
__attribute__((constructor)) static void start(void)
{
	const char *report = secure_getenv("COWSHM_REPORT");
	size_t min_size = cw_merging ? MIN_SIZE_MERGING : MIN_SIZE_DEFAULT;
	int saved = errno;

	/* So that the next allocator has registered its fork handlers before this library does. */
	cw_after()->free(cw_after()->malloc(1));
	cw_next_find_optional();
	cw_operators_find();
	cow_set_merger(cw_merge_asked);
	exempt[0].inside = (uintptr_t)cow_version();
	exempt[1].inside = getauxval(AT_BASE);
	exempt[2].inside = (uintptr_t)cw_next.sdallocx;
	dl_iterate_phdr(find_exempt, NULL);
	region_name = variable("COWSHM_REGION");
	tally_path = variable(CW_TALLY_VARIABLE);
	reporting = report && *report && strcmp(report, "0") != 0;
	if (read_size("COWSHM_MIN_SIZE", CW_MIN_SIZE_LEAST, &min_size) &&
	    read_size("COWSHM_WARM_SIZE", 0, &cw_warm_cap) && !cw_all_locked && !cw_watch_forks())
		cw_store(&cw_min_size, min_size);
	errno = saved;
}

__attribute__((destructor)) static void finish(void)
{
	if ((!reporting && !tally_path) || !cw_section_enter())
		return;
	cw_blocks_count_shared();
	if (reporting && tally == &own_tally)
		cw_tally_print(tally, cw_merging, STDERR_FILENO);
	cw_section_leave();
}
