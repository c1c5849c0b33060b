/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Registering beside a stopped member or a busy device: who waits, and for how long. */
#include <pthread.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "gpu/rig.h"

static void *pin_once(void *buf)
{
	cow_pin_release(t_pin(buf));
	return NULL;
}

static pthread_t start_pinning(cow_buf *buf)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, pin_once, buf));
	for (int ms = 0; ms < 30000 && !cw_load(&cw_stalled_threads); ms++)
		usleep(1000);
	CHECK(cw_load(&cw_stalled_threads));
	return thread;
}

GPU_TEST(waits, thread_behind_a_stopped_member_delays_no_other_past_its_timeout)
{
	cow_buf *bufs[3];
	int *step = t_shared(sizeof(int));
	pthread_t patient;
	pid_t stopped;
	cow_pin *pin;

	for (int i = 0; i < 3; i++)
		bufs[i] = t_buffer(region, 2 * MIB, COW_PINNED, i);
	pin_once(bufs[0]);
	IN_CHILD (stopped) {
		OK(cw_lock(&region->core, CW_PATIENTLY));
		t_post(step);
		raise(SIGSTOP);
	}
	t_await(step, 1);
	patient = start_pinning(bufs[1]);
	alarm(20);
	cow_set_timeout(10);
	pin_once(bufs[0]);
	FAILS(cow_pin_gpu(bufs[1], 0, &pin), ETIMEDOUT, "another thread");
	FAILS(cow_pin_gpu(bufs[2], 0, &pin), ETIMEDOUT, "stopped");
	t_arrived(t_upload(bufs[1], 0, NULL), 2 * MIB, 1);
	cow_set_timeout(-1);
	alarm(0);
	t_kill(stopped);
	OK(pthread_join(patient, NULL));
	for (int i = 0; i < 3; i++)
		cow_release(bufs[i]);
}

GPU_TEST(waits, replacing_a_registration_obeys_the_timeout_and_delays_no_other_pin)
{
	cow_buf *first = t_buffer(region, MIB, COW_PINNED, 1), *across, *batch;
	pthread_t patient;
	cow_pin *kept, *pin;

	NEED_STANDIN("promise not to wait in a registration");
	t_arrived(t_upload(first, 0, NULL), MIB, 1);
	kept = t_pin(first);
	across = t_buffer(region, 2 * MIB, COW_PINNED, 2);
	t_stall(&gpu);
	cow_set_timeout(10);
	FAILS(cow_pin_gpu(across, 0, &pin), ETIMEDOUT, "GPU 0");
	CHECK(cow_is_pinned(cow_data(first), MIB));
	patient = start_pinning(across);
	t_map(batch = t_buffer(region, 3 * MIB, COW_PINNED, 3));
	pin_once(batch);
	cow_set_timeout(-1);
	standin->taken_behind_stall = 0;
	t_resume();
	OK(pthread_join(patient, NULL));
	CHECK(cow_is_pinned(cow_data(first), 3 * MIB));
	cow_pin_release(kept);
	cow_release(batch);
	cow_release(across);
	cow_release(first);
}
