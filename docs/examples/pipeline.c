/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Workers fill the rows of each batch, pending counts say when it is whole, and a queue takes it to
 * a consumer, which verifies it. One worker is killed in the middle of a row, and the run finishes.
 *
 *   cc pipeline.c $(pkg-config --cflags --libs cowshm) && ./a.out
 */
#include <cowshm.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
#define BATCHES 20
#define ROWS 8
#define COLUMNS 65536
#define PATIENCE_MS 30000

/* Two nodes for each batch: the workers wait for the first, and the coordinator for the second. */
#define ANNOUNCED(batch) (2 * (batch))
#define WHOLE(batch) (2 * (batch) + 1)

static cow_region *region;

static void must(int err)
{
	if (!err)
		return;
	fprintf(stderr, "%s\n", cow_last_error());
	exit(1);
}

static int32_t value_at(int batch, int row, int column)
{
	return (batch * ROWS + row) * COLUMNS + column;
}

static void fill(cow_buf *tensor, int batch, int row, int columns)
{
	void *data;

	must(cow_mutable_data(tensor, &data));
	for (int column = 0; column < columns; column++)
		((int32_t *)data)[row * COLUMNS + column] = value_at(batch, row, column);
}

/* A worker holds the batch only while it has a claim, so a whole batch has no other holder. */
static void work_on(cow_pending *counts, int batch, int row)
{
	int err = cow_pending_claim(counts, WHOLE(batch), row);
	cow_buf *tensor;

	if (err == -EBUSY || err == -EALREADY)
		return;
	must(err);
	must(cow_lookup(region, "batch", &tensor));
	if (batch == 5 && row == 3) {
		fill(tensor, batch, row, COLUMNS / 2);
		raise(SIGKILL);
	}
	fill(tensor, batch, row, COLUMNS);
	cow_release(tensor);
	must(cow_pending_deliver(counts, WHOLE(batch), row, false, NULL));
}

static int worker(void)
{
	cow_pending *counts;

	must(cow_pending_open(region, "counts", &counts));
	for (int batch = 0; batch < BATCHES; batch++) {
		must(cow_pending_wait(counts, ANNOUNCED(batch), COW_NODE_READY, PATIENCE_MS, NULL));
		for (int row = 0; row < ROWS; row++)
			work_on(counts, batch, row);
	}
	cow_pending_close(counts);
	return 0;
}

static bool is_right(const cow_buf *tensor, int batch)
{
	const int32_t *data = cow_tensor_data(tensor);

	for (int i = 0; i < ROWS * COLUMNS; i++)
		if (data[i] != value_at(batch, i / COLUMNS, i % COLUMNS))
			return false;
	return true;
}

static int consumer(void)
{
	cow_queue *queue;
	cow_buf *tensor;
	uint64_t batch;
	int verified = 0, err;

	must(cow_queue_open(region, "batches", 0, COW_CONSUMER, &queue));
	while ((err = cow_queue_pop(queue, PATIENCE_MS, &tensor, &batch)) != -EPIPE) {
		must(err);
		verified += is_right(tensor, (int)batch);
		cow_release(tensor);
	}
	cow_queue_close(queue);
	printf("%d of %d batches verified\n", verified, BATCHES);
	return verified != BATCHES;
}

static cow_pending *create_counts(void)
{
	cow_pending_layout *layout;
	cow_pending *counts;

	must(cow_pending_layout_new(&layout));
	for (int batch = 0; batch < BATCHES; batch++) {
		must(cow_pending_layout_add(layout, 1, 0, NULL));
		must(cow_pending_layout_add_claimable(layout, ROWS, NULL));
	}
	must(cow_pending_create(region, "counts", layout, &counts));
	cow_pending_layout_free(layout);
	return counts;
}

/* Gives how many rows had to be done again. */
static int coordinate(cow_pending *counts, cow_queue *queue, int batch)
{
	struct cow_counts result;
	cow_buf *tensor;

	must(cow_tensor_alloc(region, COW_INT32, (int64_t[]){ ROWS, COLUMNS }, 2, COW_SHARED,
			      &tensor));
	must(cow_publish(tensor, "batch"));
	must(cow_pending_activate(counts, ANNOUNCED(batch), false, NULL));
	must(cow_pending_wait(counts, WHOLE(batch), COW_NODE_READY, PATIENCE_MS, &result));
	for (int row = 0; result.dead && row < ROWS; row++) {
		enum cow_input_state state;

		must(cow_pending_input(counts, WHOLE(batch), row, &state));
		if (state == COW_INPUT_DEAD)
			fill(tensor, batch, row, COLUMNS);
	}
	must(cow_unpublish(region, "batch"));
	must(cow_unshare(tensor));
	must(cow_queue_push(queue, tensor, batch, PATIENCE_MS));
	return (int)result.dead;
}

int main(void)
{
	int redone = 0, killed = 0, failed = 0, status;
	cow_pending *counts;
	cow_queue *queue;
	char name[32];

	snprintf(name, sizeof(name), "pipeline-%d", (int)getpid());
	must(cow_region_open(name, 0, COW_EXCL, &region));
	must(cow_queue_open(region, "batches", 4, COW_PRODUCER, &queue));
	counts = create_counts();
	for (int child = 0; child <= WORKERS; child++) {
		if (fork())
			continue;
		/* A child inherits the region, but opens queues and counts for itself. */
		cow_queue_close(queue);
		cow_pending_close(counts);
		return child < WORKERS ? worker() : consumer();
	}

	for (int batch = 0; batch < BATCHES; batch++)
		redone += coordinate(counts, queue, batch);
	cow_queue_close(queue);
	while (wait(&status) > 0) {
		killed += WIFSIGNALED(status);
		failed += WIFEXITED(status) && WEXITSTATUS(status);
	}
	printf("workers killed: %d; rows done again: %d\n", killed, redone);
	cow_pending_close(counts);
	cow_region_close(region);
	return failed || killed != 1 || redone != 1;
}
