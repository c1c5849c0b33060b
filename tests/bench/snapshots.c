/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Publishing a live 1 GiB buffer again and again, beside copying it. */
#include <pthread.h>
#include <unistd.h>

#include "bench/memory.h"

#define SIZE BENCH_GIB
#define PAGES (SIZE / PAGE)
#define SAMPLES 9

/* Of copying 1 GiB. */
static double warm_ns, fresh_ns;

static void time_copies(void)
{
	char *source = bench_touched(SIZE), *target = bench_touched(SIZE);
	double warm[3], fresh[3];

	for (int sample = 0; sample < 3; sample++) {
		warm[sample] = bench_memcpy_ns(target, source, SIZE);
		fresh[sample] = bench_fresh_copy_ns(source, SIZE);
	}
	warm_ns = bench_median(warm, 3);
	fresh_ns = bench_median(fresh, 3);
	printf("  a full copy: %.1f ms into warm memory, %.0f into fresh\n", warm_ns / 1e6,
	       fresh_ns / 1e6);
	free(source);
	free(target);
}

struct writer {
	cow_buf *buf;
	char *data;
	uint64_t state;
	size_t generation;
};

static double publish_ns(struct writer *writer)
{
	double start = bench_ns();

	BENCH_OK(cow_publish(writer->buf, "model"));
	return bench_ns() - start;
}

static struct writer start_writer(cow_region *region)
{
	struct writer writer = { .buf = bench_buffer(region, SIZE) };

	writer.data = bench_map(writer.buf);
	for (size_t at = 0; at < SIZE; at += PAGE)
		writer.data[at] = 0;
	return writer;
}

/* Change 1% of the pages. The time is that of the writer's page faults. */
static double write_ns(struct writer *writer, bool scattered)
{
	size_t first = writer->generation++ % 100 * (PAGES / 100);
	double start = bench_ns();

	for (size_t i = 0; i < PAGES / 100; i++)
		++*(uint64_t *)(writer->data +
				(scattered ? bench_random(&writer->state, PAGES) : first + i) *
					PAGE);
	return bench_ns() - start;
}

static void first_row(cow_region *region)
{
	double publish[5], faults[5];

	time_copies();
	for (int sample = 0; sample < 5; sample++) {
		struct writer writer = start_writer(region);

		publish[sample] = publish_ns(&writer);
		faults[sample] = write_ns(&writer, true);
		cow_release(writer.buf);
		BENCH_OK(cow_unpublish(region, "model"));
	}
	printf("  publish %.3f ms; the next scattered 1%% of writes %.1f\n",
	       bench_median(publish, 5) / 1e6, bench_median(faults, 5) / 1e6);
	bench_at_most("times a warm memcpy", publish[2] / warm_ns, 0.01);
}

static void again(cow_region *region, bool scattered, double target)
{
	struct writer writer = start_writer(region);
	double publish[SAMPLES], faults[SAMPLES], first = 0;

	publish_ns(&writer);
	for (int sample = 0; sample < SAMPLES; sample++) {
		faults[sample] = write_ns(&writer, scattered);
		publish[sample] = publish_ns(&writer);
		first = sample ? first : publish[0];
	}
	printf("  %s 1%%, 9 times: publish %.2f ms (first: %.2f), writes %.1f\n",
	       scattered ? "scattered" : "contiguous", bench_median(publish, SAMPLES) / 1e6,
	       first / 1e6, bench_median(faults, SAMPLES) / 1e6);
	bench_at_most("times a warm memcpy", publish[SAMPLES / 2] / warm_ns, target);
	cow_release(writer.buf);
	BENCH_OK(cow_unpublish(region, "model"));
}

static void again_row(cow_region *region)
{
	time_copies();
	again(region, false, 0.1);
	again(region, true, 0.333);
}

static int count_mappings(void)
{
	FILE *stream = fopen("/proc/self/maps", "r");
	int lines = 0;

	BENCH_NEED(stream);
	for (int c; (c = getc(stream)) != EOF;)
		lines += c == '\n';
	fclose(stream);
	return lines;
}

#define STRETCH 100

/* $GENERATIONS shortens the run. */
static void generations(cow_region *region, bool compact)
{
	const char *wanted = getenv("GENERATIONS");
	long count = wanted ? strtol(wanted, NULL, 10) : 1000;
	double publish[STRETCH], faults[STRETCH], compacting[STRETCH], total = 0, most = 0;
	struct writer writer;
	cow_buf *kept[2] = { 0 };

	time_copies();
	writer = start_writer(region);
	for (long generation = 0; generation < count; generation++) {
		int at = generation % STRETCH;
		double start, memory;

		faults[at] = write_ns(&writer, true);
		publish[at] = publish_ns(&writer);
		cow_release(kept[generation % 2]);
		BENCH_OK(cow_lookup(region, "model", &kept[generation % 2]));
		start = bench_ns();
		BENCH_OK(compact ? cow_compact(writer.buf) : 0);
		compacting[at] = bench_ns() - start;
		memory = bench_memory(region) / SIZE;
		most = memory > most ? memory : most;
		total += publish[at];
		if (at == STRETCH - 1)
			printf("  to %4ld: publish %.1f ms, writes %.1f, compact %.1f; memory "
			       "%.3fx, %d "
			       "mappings\n",
			       generation + 1, bench_median(publish, STRETCH) / 1e6,
			       bench_median(faults, STRETCH) / 1e6,
			       bench_median(compacting, STRETCH) / 1e6, memory, count_mappings());
	}
	bench_at_most("most memory, times the buffer", most, compact ? 1.25 : 1.3);
	bench_at_most("mean publish, times a warm memcpy", total / (double)count / warm_ns, 0.25);
	cow_release(kept[0]);
	cow_release(kept[1]);
	cow_release(writer.buf);
}

static void compacted_row(cow_region *region)
{
	generations(region, true);
}

static void uncompacted_row(cow_region *region)
{
	generations(region, false);
}

static void *sleep_on(void *unused)
{
	pause();
	return unused;
}

/* Another thread might be writing, so private pages cannot be dropped unasked. */
static void threaded_row(cow_region *region)
{
	pthread_t thread;

	BENCH_OK(pthread_create(&thread, NULL, sleep_on, NULL));
	generations(region, false);
	pthread_cancel(thread);
	pthread_join(thread, NULL);
}

/* Of writing to every page of a lazy clone, after copying so much of it ahead. */
static double write_all_ns(cow_buf *buf, size_t ahead)
{
	double start = bench_ns(), ns;
	cow_buf *clone;
	char *data;

	BENCH_OK(cow_clone(buf, &clone));
	data = bench_map(clone);
	for (size_t at = 0; ahead && at < SIZE; at += ahead)
		BENCH_OK(cow_copy_ahead(clone, at, ahead));
	for (size_t at = 0; at < SIZE; at += PAGE)
		data[at] = 2;
	ns = bench_ns() - start;
	cow_release(clone);
	return ns;
}

static void ahead_row(cow_region *region)
{
	cow_buf *buf = bench_buffer(region, SIZE);
	char *warm = bench_touched(SIZE);
	double whole[5], halves[5], faults[5], copy[5];

	for (int sample = 0; sample < 5; sample++) {
		faults[sample] = write_all_ns(buf, 0);
		halves[sample] = write_all_ns(buf, SIZE / 2);
		whole[sample] = write_all_ns(buf, SIZE);
		copy[sample] = bench_memcpy_ns(warm, cow_data(buf), SIZE);
	}
	printf("  write every page of a clone: %.0f ms copied ahead, %.0f in halves, %.0f by "
	       "faults; a warm memcpy %.0f\n",
	       bench_median(whole, 5) / 1e6, bench_median(halves, 5) / 1e6,
	       bench_median(faults, 5) / 1e6, bench_median(copy, 5) / 1e6);
	bench_at_most("times a warm memcpy", whole[2] / copy[2], 1.2);
	free(warm);
	cow_release(buf);
}

static void kept_row(cow_region *region)
{
	struct writer writer = start_writer(region);
	double clone[20], faults[20];
	cow_buf *kept[21];

	BENCH_OK(cow_clone(writer.buf, &kept[20]));
	for (int i = 0; i < 20; i++) {
		double start;

		faults[i] = write_ns(&writer, true);
		start = bench_ns();
		BENCH_OK(cow_clone(writer.buf, &kept[i]));
		clone[i] = bench_ns() - start;
	}
	printf("  20 generations: clone %.1f ms, writes %.1f\n", bench_median(clone, 20) / 1e6,
	       bench_median(faults, 20) / 1e6);
	bench_at_most("memory, times the buffer", bench_memory(region) / SIZE, 1.5);
	for (int i = 0; i <= 20; i++)
		cow_release(kept[i]);
	cow_release(writer.buf);
}

static void rewrite_row(cow_region *region)
{
	struct writer writer = start_writer(region);
	double ours[SAMPLES], plain[SAMPLES], writes[SAMPLES];
	char *memory = bench_touched(SIZE);

	publish_ns(&writer);
	for (int sample = 0; sample < SAMPLES; sample++) {
		double start = bench_ns();

		memset(writer.data, sample + 2, SIZE);
		writes[sample] = bench_ns() - start;
		ours[sample] = writes[sample] + publish_ns(&writer);
		start = bench_ns();
		memset(memory, sample + 2, SIZE);
		bench_use(memory);
		plain[sample] = bench_ns() - start;
		plain[sample] += bench_fresh_copy_ns(memory, SIZE);
	}
	printf("  first cycle %.0f ms, of which writes %.0f;", ours[0] / 1e6, writes[0] / 1e6);
	printf(" then %.1f, of which writes %.1f; plain memory %.0f\n",
	       bench_median(ours, SAMPLES) / 1e6, bench_median(writes, SAMPLES) / 1e6,
	       bench_median(plain, SAMPLES) / 1e6);
	bench_at_least("times as fast", plain[SAMPLES / 2] / ours[SAMPLES / 2], 2);
	cow_release(writer.buf);
	free(memory);
}

int main(int count, char **arguments)
{
	static const struct bench_row rows[] = {
		{ "first", first_row },		{ "again", again_row },
		{ "compacted", compacted_row }, { "uncompacted", uncompacted_row },
		{ "threaded", threaded_row },	{ "ahead", ahead_row },
		{ "kept", kept_row },		{ "rewrite", rewrite_row },
	};

	(void)count;
	return bench_rows(rows, sizeof(rows) / sizeof(*rows), arguments);
}
