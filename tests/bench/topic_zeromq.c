/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The topics' peer ZeroMQ: a publisher that drops nothing, and sends its messages in place. */
#include <unistd.h>
#include <zmq.h>

#include "bench/topic.h"

static char folder[32];
static void *context, *sending, *receiving;

static const char *path_of(const char *scheme, int channel)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s%s/%d", scheme, folder, channel);
	return path;
}

static void prepare(void)
{
	snprintf(folder, sizeof(folder), "/tmp/cowshm-bench-XXXXXX");
	BENCH_NEED(mkdtemp(folder));
}

static void clear(void)
{
	unlink(path_of("", 0));
	unlink(path_of("", 1));
	BENCH_OK(rmdir(folder));
}

static void set(void *socket, int option, int value)
{
	BENCH_OK(zmq_setsockopt(socket, option, &value, sizeof(value)));
}

static void *new_socket(int type, int option, int depth)
{
	void *socket;

	context = context ? context : zmq_ctx_new();
	socket = zmq_socket(context, type);
	BENCH_NEED(socket);
	set(socket, option, depth);
	return socket;
}

static void subscribe(int channel, int depth)
{
	receiving = new_socket(ZMQ_SUB, ZMQ_RCVHWM, depth);
	set(receiving, ZMQ_RECONNECT_IVL, 1);
	BENCH_OK(zmq_setsockopt(receiving, ZMQ_SUBSCRIBE, "", 0));
	BENCH_OK(zmq_connect(receiving, path_of("ipc://", channel)));
}

static void await_subscribers(int channel, int depth, int count)
{
	char word;

	sending = new_socket(ZMQ_XPUB, ZMQ_SNDHWM, depth);
	set(sending, ZMQ_XPUB_NODROP, 1);
	set(sending, ZMQ_XPUB_VERBOSE, 1);
	BENCH_OK(zmq_bind(sending, path_of("ipc://", channel)));
	while (count--)
		BENCH_NEED(zmq_recv(sending, &word, 1, 0) == 1);
}

static void open_pair(int end)
{
	subscribe(!end, 1024);
	await_subscribers(end, 1024, 1);
}

static void send_message(size_t size, uint64_t value)
{
	zmq_msg_t message;

	BENCH_OK(zmq_msg_init_size(&message, size));
	fill_message(zmq_msg_data(&message), size, value);
	BENCH_NEED(zmq_msg_send(&message, sending, 0) == (int)size);
}

static uint64_t receive_message(size_t size)
{
	zmq_msg_t message;
	uint64_t value;

	zmq_msg_init(&message);
	BENCH_NEED(zmq_msg_recv(&message, receiving, 0) == (int)size);
	value = read_message(zmq_msg_data(&message), size);
	zmq_msg_close(&message);
	return value;
}

const struct transport zeromq_transport = { prepare, clear, open_pair, send_message,
					    receive_message };

static zmq_msg_t frames[DEPTH];

static void open_fan(bool publisher)
{
	if (publisher)
		await_subscribers(0, DEPTH, SUBSCRIBERS);
	else
		subscribe(0, DEPTH);
}

static void publish_frame(void (*fill)(void *data, int number), int number)
{
	zmq_msg_t message;

	BENCH_OK(zmq_msg_init_size(&message, FRAME_SIZE));
	fill(zmq_msg_data(&message), number);
	BENCH_NEED(zmq_msg_send(&message, sending, 0) == FRAME_SIZE);
}

static const void *receive_frame(int slot)
{
	zmq_msg_init(&frames[slot]);
	BENCH_NEED(zmq_msg_recv(&frames[slot], receiving, 0) == FRAME_SIZE);
	return zmq_msg_data(&frames[slot]);
}

static void release_frame(int slot)
{
	zmq_msg_close(&frames[slot]);
}

const struct fan zeromq_fan = { prepare,       clear,	      open_fan,
				publish_frame, receive_frame, release_frame };
