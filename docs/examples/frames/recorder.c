/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Writes every frame to its output, as raw RGB video. The camera waits if that is slow. */
#include <cowshm.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static void must(int err)
{
	if (!err)
		return;
	fprintf(stderr, "recorder: %s\n", cow_last_error());
	exit(1);
}

int main(void)
{
	struct cow_subscription_info info;
	cow_subscription *frames;
	cow_region *region;
	cow_topic *topic;
	cow_buf *frame;

	must(cow_region_open("studio", 0, 0, &region));
	must(cow_topic_open(region, "frames", 8, 0, &topic));
	must(cow_subscribe(topic, 8, COW_WAIT, 0, &frames));
	cow_topic_close(topic);
	cow_region_close(region);
	fputs("recorder: ready\n", stderr);
	for (;;) {
		int err = cow_subscription_receive(frames, -1, &frame, NULL);

		if (err == -EPIPE) {
			must(cow_subscription_stat(frames, &info));
			if (!info.cut_short)
				break;
			fputs("recorder: the camera died\n", stderr);
		} else if (err != -EINTR) {
			must(err);
			fwrite(cow_data(frame), 1, cow_size(frame), stdout);
			if (fflush(stdout) || ferror(stdout)) {
				perror("recorder");
				exit(1);
			}
			cow_release(frame);
		}
	}
	cow_subscription_close(frames);
	return 0;
}
