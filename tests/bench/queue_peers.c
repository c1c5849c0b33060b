/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The queue's peers: a Unix socket, and iceoryx polling through its C binding. */
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/queue.h"

static int sockets[2], my_socket;
static uint64_t message[4 * BENCH_KIB / sizeof(uint64_t)];

static void socket_prepare(void)
{
	BENCH_OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
}

static void socket_clear(void)
{
	close(sockets[0]);
	close(sockets[1]);
}

static void socket_open(int end)
{
	my_socket = sockets[end];
}

static void socket_send(size_t size, uint64_t value)
{
	fill_message(message, size, value);
	BENCH_NEED(write(my_socket, message, size) == (ssize_t)size);
}

static uint64_t socket_receive(size_t size)
{
	BENCH_NEED(read(my_socket, message, size) == (ssize_t)size);
	return read_message(message, size);
}

const struct transport socket_transport = { socket_prepare, socket_clear, socket_open, socket_send,
					    socket_receive };

/* Waits for its word that it is ready, so that no client can reach another's daemon instead. */
pid_t iceoryx_start(void)
{
	static const char pools[] = "[general]\nversion = 1\n[[segment]]\n"
				    "[[segment.mempool]]\nsize = 16384\ncount = 1000\n"
				    "[[segment.mempool]]\nsize = 67108864\ncount = 4\n";
	char line[256] = "", config[32];
	int config_fd = memfd_create("pools", 0);
	FILE *output;
	int ends[2];
	pid_t pid;

	BENCH_NEED(write(config_fd, pools, strlen(pools)) == (ssize_t)strlen(pools));
	snprintf(config, sizeof(config), "/proc/self/fd/%d", config_fd);
	BENCH_OK(pipe(ends));
	pid = fork();
	BENCH_NEED(pid >= 0);
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		dup2(ends[1], STDOUT_FILENO);
		dup2(ends[1], STDERR_FILENO);
		execlp("iox-roudi", "iox-roudi", "--log-level=error", "--config-file", config,
		       NULL);
		perror("iox-roudi");
		_exit(1);
	}
	close(ends[1]);
	output = fdopen(ends[0], "r");
	BENCH_NEED(output);
	while (fgets(line, sizeof(line), output))
		if (strstr(line, "RouDi is ready"))
			return pid;
	fprintf(stderr, "iceoryx's daemon did not start: %s", line);
	exit(1);
}

static iox_pub_t publisher;
static iox_sub_t subscriber;

static void iceoryx_close(void)
{
	iox_pub_deinit(publisher);
	iox_sub_deinit(subscriber);
}

static void iceoryx_open(int end)
{
	static const char *const names[] = { "cowshm-bench-0", "cowshm-bench-1" };
	static iox_pub_storage_t publisher_storage;
	static iox_sub_storage_t subscriber_storage;

	iox_set_loglevel(Iceoryx_LogLevel_Error);
	iox_runtime_init(names[end]);
	publisher = iox_pub_init(&publisher_storage, "bench", "queue", names[end], NULL);
	subscriber = iox_sub_init(&subscriber_storage, "bench", "queue", names[!end], NULL);
	atexit(iceoryx_close);
	while (!iox_pub_has_subscribers(publisher))
		usleep(1000);
}

static void iceoryx_send(size_t size, uint64_t value)
{
	void *data;

	BENCH_NEED(iox_pub_loan_chunk(publisher, &data, size) == AllocationResult_SUCCESS);
	fill_message(data, size, value);
	iox_pub_publish_chunk(publisher, data);
}

static uint64_t iceoryx_receive(size_t size)
{
	const void *data;
	uint64_t value;

	while (iox_sub_take_chunk(subscriber, &data) != ChunkReceiveResult_SUCCESS)
		;
	value = read_message(data, size);
	iox_sub_release_chunk(subscriber, data);
	return value;
}

const struct transport iceoryx_transport = { NULL, NULL, iceoryx_open, iceoryx_send,
					     iceoryx_receive };
