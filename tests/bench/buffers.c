/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Allocating, cloning, sending and opening buffers, beside what people use today. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/memory.h"

#define SAMPLES 9

void *boost_allocate(size_t size);
void boost_free(void *block);

static void clone_row(cow_region *region)
{
	static const size_t sizes[] = { 64, BENCH_MIB, BENCH_GIB };
	double worst = 0;

	for (int i = 0; i < 3; i++) {
		double ns[SAMPLES];
		cow_buf *buf, *clone;

		BENCH_OK(cow_alloc(region, sizes[i], 0, &buf));
		for (int sample = 0; sample < SAMPLES; sample++) {
			double start = bench_ns();

			for (int n = 0; n < 200000; n++) {
				BENCH_OK(cow_clone(buf, &clone));
				cow_release(clone);
			}
			ns[sample] = (bench_ns() - start) / 200000;
		}
		if (bench_median(ns, SAMPLES) > worst)
			worst = ns[SAMPLES / 2];
		cow_release(buf);
	}
	bench_at_most("clone and release, worst of 64 B, 1 MiB, 1 GiB: ns", worst, 40);
}

#define LIVE 4096
#define STEPS 300000

enum allocator {
	COWSHM,
	GLIBC,
	BOOST,
	MIMALLOC,
	ALLOCATORS
};

/* Opened, not linked, or it would replace glibc's malloc. */
static void *(*mi_malloc)(size_t size);
static void (*mi_free)(void *block);

static void replace(cow_region *region, enum allocator allocator, void **block, size_t size)
{
	if (allocator == COWSHM) {
		cow_release(*block);
		BENCH_OK(cow_alloc(region, size, 0, (cow_buf **)block));
	} else if (allocator == GLIBC) {
		free(*block);
		*block = malloc(size);
	} else if (allocator == MIMALLOC) {
		mi_free(*block);
		*block = mi_malloc(size);
	} else {
		boost_free(*block);
		*block = boost_allocate(size);
	}
}

/* Sizes are even over bytes, or else over their powers of two, which favours small ones. */
static void churn(cow_region *region, bool by_powers)
{
	static void *blocks[ALLOCATORS][LIVE];
	double ns[ALLOCATORS][SAMPLES], median[ALLOCATORS];

	for (int sample = 0; sample < SAMPLES; sample++) {
		for (int allocator = 0; allocator < ALLOCATORS; allocator++) {
			uint64_t state = sample;
			double start = bench_ns();

			for (int step = 0; step < STEPS; step++) {
				size_t least = by_powers ? 64 << bench_random(&state, 8) : 64;
				size_t size =
					least + bench_random(&state, by_powers ? least : 16321);

				replace(region, allocator,
					&blocks[allocator][bench_random(&state, LIVE)], size);
			}
			ns[allocator][sample] = (bench_ns() - start) / STEPS;
		}
	}
	for (int allocator = 0; allocator < ALLOCATORS; allocator++)
		median[allocator] = bench_median(ns[allocator], SAMPLES);
	printf("  sizes even over %s: cowshm %.1f ns, glibc %.1f, Boost.Interprocess %.1f, "
	       "mimalloc %.1f\n",
	       by_powers ? "powers of two" : "bytes", median[COWSHM], median[GLIBC], median[BOOST],
	       median[MIMALLOC]);
	bench_at_least("times as fast as Boost.Interprocess", median[BOOST] / median[COWSHM], 5);
	bench_at_least("times as fast as glibc", median[GLIBC] / median[COWSHM], 1);
	bench_at_least("times as fast as mimalloc", median[MIMALLOC] / median[COWSHM], 1);
	for (int i = 0; i < LIVE; i++) {
		cow_release(blocks[COWSHM][i]);
		blocks[COWSHM][i] = NULL;
	}
}

static void allocate_row(cow_region *region)
{
	void *mimalloc = dlopen("libmimalloc.so.2", RTLD_NOW);

	BENCH_NEED(mimalloc);
	mi_malloc = (__typeof__(mi_malloc))dlsym(mimalloc, "mi_malloc");
	mi_free = (__typeof__(mi_free))dlsym(mimalloc, "mi_free");
	churn(region, false);
	churn(region, true);
}

static char read_pages(const char *data, size_t size)
{
	char sum = 0;

	for (size_t at = 0; at < size; at += PAGE)
		sum += *(const volatile char *)(data + at);
	return sum;
}

#define MESSAGE (64 * BENCH_MIB)

struct message {
	cow_ticket ticket;
	char segment[32]; /* instead, if not empty */
};

static char *map_segment(const char *name, int flags, size_t size)
{
	int fd = shm_open(name, O_RDWR | flags, 0600);
	char *data;

	BENCH_NEED(fd >= 0 && (!flags || !ftruncate(fd, size)));
	data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	BENCH_NEED(data != MAP_FAILED);
	close(fd);
	return data;
}

static void receive(cow_region *region, int channel)
{
	struct message message;

	while (read(channel, &message, sizeof(message)) == sizeof(message)) {
		char sum;

		if (message.segment[0]) {
			char *data = map_segment(message.segment, 0, MESSAGE);

			shm_unlink(message.segment);
			sum = read_pages(data, MESSAGE);
			munmap(data, MESSAGE);
		} else {
			cow_buf *buf;

			BENCH_OK(cow_import(region, &message.ticket, &buf));
			sum = read_pages(cow_data(buf), MESSAGE);
			cow_release(buf);
		}
		BENCH_NEED(write(channel, &sum, 1) == 1);
	}
	_exit(0);
}

/* With no @region, through a fresh segment. */
static double send_ns(cow_region *region, int channel, const char *source)
{
	struct message message = { 0 };
	double start = bench_ns();
	cow_buf *buf;
	void *data;
	char sum;

	if (region) {
		BENCH_OK(cow_alloc(region, MESSAGE, 0, &buf));
		BENCH_OK(cow_mutable_data(buf, &data));
		memcpy(data, source, MESSAGE);
		BENCH_OK(cow_give(buf, 0, &message.ticket));
	} else {
		snprintf(message.segment, sizeof(message.segment), "/cowshm-bench-%d", getpid());
		data = map_segment(message.segment, O_CREAT | O_EXCL, MESSAGE);
		memcpy(data, source, MESSAGE);
		munmap(data, MESSAGE);
	}
	BENCH_NEED(write(channel, &message, sizeof(message)) == sizeof(message));
	BENCH_NEED(read(channel, &sum, 1) == 1);
	return bench_ns() - start;
}

static void send_row(cow_region *region)
{
	double ours[31], copy[31], fresh[31], cold;
	char *source, *warm;
	int channel[2];
	pid_t pid;

	BENCH_OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel));
	pid = fork();
	close(channel[!pid ? 0 : 1]);
	if (!pid)
		receive(region, channel[1]);
	source = bench_touched(MESSAGE);
	warm = bench_touched(MESSAGE);
	cold = send_ns(region, channel[0], source);
	for (int sample = 0; sample < 31; sample++) {
		fresh[sample] = send_ns(NULL, channel[0], source);
		send_ns(region, channel[0], source);
		ours[sample] = send_ns(region, channel[0], source);
		bench_memcpy_ns(warm, source, MESSAGE);
		copy[sample] = bench_memcpy_ns(warm, source, MESSAGE);
	}
	close(channel[0]);
	waitpid(pid, NULL, 0);
	printf("  64 MiB, a byte of each page read: %.2f ms (first: %.1f), memcpy %.2f, shm_open "
	       "%.1f\n",
	       bench_median(ours, 31) / 1e6, cold / 1e6, bench_median(copy, 31) / 1e6,
	       bench_median(fresh, 31) / 1e6);
	bench_at_most("times a warm memcpy", ours[15] / copy[15], 1.15);
	bench_at_least("times as fast as a fresh shm_open segment", fresh[15] / ours[15], 4);
	free(source);
	free(warm);
}

static void open_row(cow_region *region)
{
	cow_buf *buf = bench_buffer(region, BENCH_GIB);
	double ours[SAMPLES], file[SAMPLES];
	char name[32], *data;

	BENCH_OK(cow_publish(buf, "model"));
	cow_release(buf);
	snprintf(name, sizeof(name), "/cowshm-bench-%d", getpid());
	data = map_segment(name, O_CREAT | O_EXCL, BENCH_GIB);
	memset(data, 1, BENCH_GIB);
	munmap(data, BENCH_GIB);
	for (int sample = 0; sample < SAMPLES; sample++) {
		double start = bench_ns();

		BENCH_OK(cow_lookup(region, "model", &buf));
		read_pages(bench_map(buf), BENCH_GIB);
		ours[sample] = bench_ns() - start;
		cow_release(buf);
		start = bench_ns();
		data = map_segment(name, 0, BENCH_GIB);
		read_pages(data, BENCH_GIB);
		file[sample] = bench_ns() - start;
		munmap(data, BENCH_GIB);
	}
	shm_unlink(name);
	printf("  1 GiB: %.2f ms, a /dev/shm file %.1f\n", bench_median(ours, SAMPLES) / 1e6,
	       bench_median(file, SAMPLES) / 1e6);
	bench_at_least("times as fast as mapping the file", file[SAMPLES / 2] / ours[SAMPLES / 2],
		       5);
}

static void edit_row(cow_region *region)
{
	cow_buf *buf = bench_buffer(region, BENCH_GIB), *clone;
	double ours[SAMPLES], copy[SAMPLES], reused[SAMPLES], more[SAMPLES];
	char *warm = bench_touched(BENCH_GIB);

	for (int sample = 0; sample < SAMPLES; sample++) {
		double before = bench_memory(region), start = bench_ns();
		char *data;

		BENCH_OK(cow_clone(buf, &clone));
		data = bench_map(clone);
		for (size_t at = 0; at < BENCH_GIB; at += 100 * PAGE)
			data[at] = 2;
		ours[sample] = bench_ns() - start;
		more[sample] = bench_memory(region) - before;
		cow_release(clone);
		copy[sample] = bench_fresh_copy_ns(cow_data(buf), BENCH_GIB);
		reused[sample] = bench_memcpy_ns(warm, cow_data(buf), BENCH_GIB);
	}
	cow_release(buf);
	free(warm);
	printf("  clone 1 GiB, write every 100th page: %.2f ms, malloc and memcpy %.0f, "
	       "memcpy into warm memory %.1f\n",
	       bench_median(ours, SAMPLES) / 1e6, bench_median(copy, SAMPLES) / 1e6,
	       bench_median(reused, SAMPLES) / 1e6);
	bench_at_least("times as fast", copy[SAMPLES / 2] / ours[SAMPLES / 2], 40);
	bench_at_most("MiB more, with page tables", bench_median(more, SAMPLES) / BENCH_MIB, 12.5);
}

static void materialize_row(cow_region *region)
{
	const size_t size = 256 * BENCH_MIB;
	cow_buf *buf = bench_buffer(region, size), *clone;
	char *source = bench_touched(size), *warm = bench_touched(size);
	double ours[15], copy[15];

	for (int sample = 0; sample < 15; sample++) {
		double start = bench_ns();
		void *data;

		BENCH_OK(cow_clone(buf, &clone));
		BENCH_OK(cow_mutable_data(clone, &data));
		cow_release(clone);
		ours[sample] = bench_ns() - start;
		copy[sample] = bench_memcpy_ns(warm, source, size);
	}
	printf("  256 MiB, first: %.1f ms;", ours[0] / 1e6);
	printf(" then %.2f ms, memcpy %.2f\n", bench_median(ours, 15) / 1e6,
	       bench_median(copy, 15) / 1e6);
	bench_at_most("times a warm memcpy", ours[7] / copy[7], 1.1);
	cow_release(buf);
	free(source);
	free(warm);
}

/* Per buffer, to allocate @count and release them, in memory that has been used before. */
static double many_ns(cow_region *region, cow_buf **bufs, size_t count, double *bytes)
{
	double ns[5], before = bench_memory(region);

	for (int sample = 0; sample < 5; sample++) {
		double start = bench_ns();

		for (size_t i = 0; i < count; i++)
			BENCH_OK(cow_alloc(region, 64, 0, &bufs[i]));
		if (!sample)
			*bytes = (bench_memory(region) - before) / count;
		for (size_t i = 0; i < count; i++)
			cow_release(bufs[i]);
		ns[sample] = (bench_ns() - start) / count;
	}
	return bench_median(ns, 5);
}

static void many_row(cow_region *region)
{
	cow_buf **bufs = (cow_buf **)bench_touched(2000 * PAGE);
	double bytes, unused, million = many_ns(region, bufs, 1000000, &bytes);
	double tenth = many_ns(region, bufs, 100000, &unused);

	printf("  allocate and release: %.1f ns with 1,000,000 live, %.1f with 100,000\n", million,
	       tenth);
	bench_at_most("bytes for each of 64, shared and private", bytes, 256);
	bench_at_most("times the cost at a tenth as many", million / tenth, 2);
	free(bufs);
}

/* Of publishing and looking up one of @count names. */
static double names_ns(cow_region *region, size_t count)
{
	cow_buf *buf = bench_buffer(region, 64), *found;
	uint64_t state = 1;
	double start = 0;
	char name[32];

	for (size_t i = 0; i < count + 300000; i++) {
		start = i == count ? bench_ns() : start;
		snprintf(name, sizeof(name), "layer.%zu",
			 i < count ? i : bench_random(&state, count));
		BENCH_OK(cow_publish(buf, name));
		BENCH_OK(cow_lookup(region, name, &found));
		cow_release(found);
	}
	cow_release(buf);
	return (bench_ns() - start) / 300000;
}

/* Of allocating, giving, importing and releasing, over several rounds of looking for the dead. */
static double members_ns(cow_region *region, int members)
{
	double start, ns;
	int idle[2];

	BENCH_OK(pipe(idle));
	for (int i = 1; i < members; i++) {
		if (!fork()) {
			close(idle[1]);
			_exit(read(idle[0], &ns, 1) != 0);
		}
	}
	start = bench_ns();
	for (int i = 0; i < 3000000; i++) {
		cow_ticket ticket;
		cow_buf *buf;

		BENCH_OK(cow_alloc(region, 64, 0, &buf));
		BENCH_OK(cow_give(buf, 0, &ticket));
		BENCH_OK(cow_import(region, &ticket, &buf));
		cow_release(buf);
	}
	ns = (bench_ns() - start) / 3000000;
	close(idle[0]);
	close(idle[1]);
	while (wait(NULL) > 0)
		;
	return ns;
}

static void scale_row(cow_region *region)
{
	double tenth = members_ns(region, 100), all = members_ns(region, 1000);

	printf("  allocate, give, import, release: %.0f ns with 1,000 members, %.0f with 100\n",
	       all, tenth);
	tenth = names_ns(region, 10000);
	all = names_ns(region, 100000);
	printf("  publish and look up: %.0f ns with 100,000 names, %.0f with 10,000\n", all, tenth);
}

int main(int count, char **arguments)
{
	static const struct bench_row rows[] = {
		{ "clone", clone_row }, { "allocate", allocate_row },
		{ "send", send_row },	{ "open", open_row },
		{ "edit", edit_row },	{ "materialize", materialize_row },
		{ "many", many_row },	{ "scale", scale_row },
	};

	(void)count;
	return bench_rows(rows, sizeof(rows) / sizeof(*rows), arguments);
}
