/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The GPU targets, beside the driver's own copies and PyTorch, and what only hardware can tell.
 * Against the stand-in driver it rehearses on small sizes, and prints no figure.
 *
 * gpu [--device]: only name the GPU, and fail if there is none.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/bench.h"
#include "gpu/direct.h"

#define RUNS_MAX 11
#define WAYS_MAX 3
/* The driver's 2D copy of narrower rows can take minutes, so it gets this many and is scaled. */
#define PEER_ROWS ((int64_t)1 << 18)

/* One way to do some work. */
struct way {
	void (*run)(struct way *way);
	void (*prepare)(struct way *way); /* before each run, untimed */
	struct cow_gpu_array to, from;
	const int64_t *shape;
	int ndim;
	size_t size;
	cow_buf *buf;
	double ms;
};

static cow_region *region;
static char *device, *other_device, *locked;
/* Divides the sizes of a rehearsal. */
static int64_t shrink = 1;

static void race(struct way *ways, int count)
{
	double samples[WAYS_MAX][RUNS_MAX];
	int runs = standin ? 1 : RUNS_MAX;

	for (int run = standin ? 0 : -2; run < runs; run++) {
		for (int i = 0; i < count; i++) {
			double start;

			if (ways[i].prepare)
				ways[i].prepare(&ways[i]);
			start = bench_ns();
			ways[i].run(&ways[i]);
			DRIVER(cuStreamSynchronize, gpu.handle);
			samples[i][run < 0 ? 0 : run] = (bench_ns() - start) / 1e6;
		}
	}
	for (int i = 0; i < count; i++)
		ways[i].ms = bench_median(samples[i], runs);
}

#define report(call, what, ...) \
	(standin ? (void)printf("  %s: not measured\n", what) : call(what, __VA_ARGS__))

static void show(const char *what, double value)
{
	printf("  %-58s %9.3f\n", what, value);
}

static void upload(struct way *way)
{
	cow_transfer *transfer;

	BENCH_OK(cow_gpu_upload(&gpu, &way->to, way->buf, 1, 0, &transfer));
	BENCH_OK(cow_transfer_wait(transfer, -1));
	BENCH_NEED(!strstr(cow_transfer_plan(transfer), "staging"));
	cow_transfer_release(transfer);
}

static void copy(struct way *way)
{
	BENCH_OK(cow_gpu_copy(&gpu, &way->to, &way->from, way->shape, way->ndim, 1, NULL));
}

static void compare(struct way *way)
{
	struct cow_comparison result;

	BENCH_OK(cow_gpu_compare(&gpu, &way->to, &way->from, way->shape, way->ndim, 1e-3, 0,
				 &result));
	BENCH_NEED(!result.failures);
}

static void driver_upload(struct way *way)
{
	DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)device, locked, way->size, gpu.handle);
}

static void driver_copy(struct way *way)
{
	DRIVER(cuMemcpyDtoDAsync, (CUdeviceptr)device, (CUdeviceptr)other_device, way->size,
	       gpu.handle);
}

static void driver_rows(struct way *way)
{
	const CUDA_MEMCPY2D rows = {
		.srcMemoryType = CU_MEMORYTYPE_HOST,
		.srcHost = locked,
		.srcPitch = 2 * way->shape[1],
		.dstMemoryType = CU_MEMORYTYPE_DEVICE,
		.dstDevice = (CUdeviceptr)device,
		.dstPitch = way->shape[1],
		.WidthInBytes = way->shape[1],
		.Height = way->size,
	};

	DRIVER(cuMemcpy2DAsync, &rows, gpu.handle);
}

static cow_buf *filled(size_t size)
{
	cow_buf *buf;
	void *data;

	BENCH_OK(cow_alloc(region, size, COW_PINNED, &buf));
	BENCH_OK(cow_mutable_data(buf, &data));
	memset(data, 1, size);
	return buf;
}

static void join(pid_t child)
{
	int status;

	BENCH_NEED(waitpid(child, &status, 0) == child && !status);
}

static void *shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	BENCH_NEED(memory != MAP_FAILED);
	return memset(memory, 0, size);
}

static void receive_batch(struct way *way)
{
	cow_ticket *ticket = shared(sizeof(*ticket));
	pid_t worker;

	cow_release(way->buf);
	worker = fork();
	if (!worker)
		_exit(-cow_give(filled(way->size), 0, ticket));
	join(worker);
	BENCH_OK(cow_import(region, ticket, &way->buf));
	munmap(ticket, sizeof(*ticket));
}

/* PyTorch's milliseconds for the same permutation from pageable memory, or 0. */
static double torch_ms(const int64_t *shape)
{
	const char *python = getenv("PYTHON");
	char command[512], line[64] = "";
	FILE *output;

	snprintf(command, sizeof(command), "%s \"${srcdir:-.}/tests/bench/gpu_peer.py\" %s %d",
		 python && *python ? python : "python3", standin ? "cpu" : "cuda", (int)shape[0]);
	if (standin && !python)
		return 0;
	output = popen(command, "r");
	BENCH_NEED(output);
	if (!fgets(line, sizeof(line), output))
		*line = 0;
	return pclose(output) ? 0 : strtod(line, NULL);
}

static void batches(void)
{
	const int64_t images = 256 / shrink, size = images * 3 * 224 * 224 * 4;
	const struct cow_layout nhwc = {
		COW_FLOAT32, 4, 0, { images, 3, 224, 224 }, { 224 * 224 * 3, 1, 224 * 3, 3 }
	};
	struct way ways[] = {
		{ driver_upload, .size = size },
		{ upload, receive_batch, { device, NULL, COW_UINT8 }, .size = size },
		{ upload, NULL, { device, NULL, COW_FLOAT32 }, .buf = filled(size) },
	};
	uint64_t copied;
	double torch;

	BENCH_OK(cow_tensor_describe(ways[2].buf, &nhwc));
	race(ways, 3);
	BENCH_OK(cow_region_stat(region, COW_STAT_COPIED, &copied));
	BENCH_NEED(!copied);
	report(show, "pinned bandwidth, GB/s", (double)size / ways[0].ms / 1e6);
	report(bench_at_least, "a worker's 147 MiB batch / pinned bandwidth",
	       ways[0].ms / ways[1].ms, 0.95);
	report(bench_at_least, "the same from NHWC to NCHW / pinned bandwidth",
	       ways[0].ms / ways[2].ms, 0.9);
	torch = torch_ms(nhwc.shape);
	if (torch)
		report(bench_at_least, "the same / PyTorch from pageable memory",
		       torch / ways[2].ms, 3);
	else
		puts("  the same / PyTorch: not measured, $PYTHON has no torch with CUDA");
	cow_release(ways[1].buf);
	cow_release(ways[2].buf);
}

static void rows(void)
{
	static const int64_t widths[] = { 1, 4, 16, 64, 256, 512, 1024, 4096, 65536, 1 << 20 };
	const int64_t size = 64 * BENCH_MIB / shrink;
	cow_buf *buf = filled(2 * size);
	int64_t packing_wins = 0;

	for (size_t i = 0; i < sizeof(widths) / sizeof(widths[0]); i++) {
		const struct cow_layout layout = {
			COW_UINT8, 2, 0, { size / widths[i], widths[i] }, { 2 * widths[i], 1 }
		};
		const struct cow_gpu_array to = { device, NULL, COW_UINT8 };
		struct way ways[] = {
			{ upload, NULL, to, .buf = buf },
			{ driver_rows, .shape = layout.shape,
			  .size = layout.shape[0] < PEER_ROWS ? layout.shape[0] : PEER_ROWS },
			{ copy,
			  NULL,
			  to,
			  { locked, layout.strides, COW_UINT8, COW_ON_HOST },
			  layout.shape,
			  2 },
		};
		double pitched;
		char what[128];

		BENCH_OK(cow_tensor_describe(buf, &layout));
		race(ways, 3);
		pitched = ways[1].ms * (double)layout.shape[0] / (double)ways[1].size;
		packing_wins = ways[2].ms < pitched ? widths[i] : packing_wins;
		snprintf(what, sizeof(what), "rows of %lld B / the better of 2D DMA and packing",
			 (long long)widths[i]);
		report(bench_at_most, what,
		       ways[0].ms / (pitched < ways[2].ms ? pitched : ways[2].ms), 1.2);
		if (!standin)
			printf("    %.2f ms; 2D DMA %.2f, packing %.2f\n", ways[0].ms, pitched,
			       ways[2].ms);
	}
	report(show, "the widest of these rows at which packing beats 2D DMA, B",
	       (double)packing_wins);
	cow_release(buf);
}

/* A copy reads and writes each byte, and a comparison reads two: the same traffic. */
static void on_device(enum cow_dtype dtype, size_t size)
{
	const int64_t side = 16384 / shrink;
	const int64_t shape[] = { (int64_t)(size / cow_dtype_size(dtype)) / side, side },
		      across[] = { 1, shape[0] };
	const struct cow_gpu_array dense = { device, NULL, dtype };
	struct way ways[] = {
		{ copy, NULL, dense, { other_device, across, dtype }, shape, 2 },
		{ driver_copy, .size = size },
		{ compare, NULL, dense, { other_device, NULL, dtype }, shape, 2 },
	};
	char what[128];

	race(ways, 3);
	snprintf(what, sizeof(what), "transpose %s / device copy bandwidth", cow_dtype_name(dtype));
	report(bench_at_least, what, ways[1].ms / ways[0].ms, 0.8);
	snprintf(what, sizeof(what), "compare %s / device copy bandwidth", cow_dtype_name(dtype));
	report(bench_at_least, what, ways[1].ms / ways[2].ms, 0.8);
}

static void allocation(void)
{
	const size_t size = 147 * BENCH_MIB / shrink;
	double ours[RUNS_MAX], theirs[RUNS_MAX];

	for (int run = 0; run < RUNS_MAX; run++) {
		double start = bench_ns();
		void *memory;
		cow_buf *buf;
		cow_pin *pin;

		BENCH_OK(cow_alloc(region, size, COW_PINNED, &buf));
		BENCH_OK(cow_pin_gpu(buf, 0, &pin));
		ours[run] = bench_ns() - start;
		cow_pin_release(pin);
		cow_release(buf);
		start = bench_ns();
		memory = t_locked_alloc(size);
		theirs[run] = bench_ns() - start;
		DRIVER(cuMemFreeHost, memory);
	}
	report(bench_at_least, "cuMemHostAlloc / a warm pinned allocation, 147 MiB",
	       bench_median(theirs, RUNS_MAX) / bench_median(ours, RUNS_MAX), 100);
}

static void answer(const char *question, bool yes)
{
	printf("  %-58s %9s\n", question, yes ? "yes" : "no");
}

/* With the driver alone. Two processes start it, so this comes before the caller does. */
static void questions(void)
{
	const size_t size = 4 * BENCH_MIB;
	char *memory;
	int fd = memfd_create("question", 0), turn[2], status;
	CUresult result;
	pid_t child;

	BENCH_NEED(fd >= 0 && !ftruncate(fd, size) && !pipe(turn));
	memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	BENCH_NEED(memory != MAP_FAILED);
	memset(memory, 1, size);
	child = fork();
	if (!child)
		close(turn[1]);
	/* The child goes on when the parent has registered. */
	BENCH_NEED(child || read(turn[0], &status, 1) == 0);
	t_gpu_start();
	result = TRY_ON(0, cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_PORTABLE);
	if (!child)
		_exit(result != CUDA_SUCCESS);
	t_gpu_need(result, "register a memfd");
	close(turn[1]);
	waitpid(child, &status, 0);
	report(answer, "two processes can register one memfd", !status);
	child = fork();
	if (!child)
		_exit(msync(memory, size, MS_ASYNC) != 0);
	waitpid(child, &status, 0);
	report(answer, "a forked child inherits a registered range", !status);
	DRIVER(cuMemHostUnregister, memory);
}

/* In a child, to leave this process free to fork before it starts the driver. */
static bool name_device(void)
{
	pid_t child = fork();
	char name[128];
	int status;

	if (!child) {
		if (!t_gpu_is_real())
			t_gpu_load();
		if (cow_gpu_count() < 0) {
			printf("GPU: not measured: %s\n", cow_last_error());
			_exit(1);
		}
		t_gpu_start();
		DRIVER(cuDeviceGetName, name, sizeof(name), 0);
		printf("GPU: %s; %d host threads\n", name, cow_threads());
		_exit(0);
	}
	return waitpid(child, &status, 0) == child && !status;
}

int main(int argc, char **argv)
{
	size_t size = 512 * BENCH_MIB;
	bool found;

	(void)argv;
	setvbuf(stdout, NULL, _IOLBF, 0);
	found = name_device();
	if (argc > 1 || !found)
		return !found && (argc > 1 || !t_gpu_is_real());
	BENCH_OK(cow_region_open(NULL, 0, 0, &region));
	questions();
	shrink = standin ? 64 : 1;
	size /= shrink;
	device = t_device_alloc(size);
	other_device = t_device_alloc(size);
	locked = memset(t_locked_alloc(size), 1, size);
	t_device_write(other_device, locked, size);
	batches();
	rows();
	on_device(COW_FLOAT32, size);
	on_device(COW_FLOAT16, size);
	allocation();
	cow_region_close(region);
	return 0;
}
