/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What is left of a context after its process has died: another process, which carries out the
 * downloads that were queued.
 *
 * A driver holds on to the pages themselves, not to their place in a file. So does a pipe that
 * pages have been spliced into. A mark that is written through the mapping shows in the pipe only
 * while the file still has the same page, and only then does a part of a download land.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "gpu/standin/internal.h"

/* Memory is given back in these units. */
#define BLOCK ((uintptr_t)2 << 20)
#define PARTS_MAX 64
#define PATIENCE_MS 30000

struct part {
	char *to;
	const char *from;
	size_t size;
	int pipe[2];
};

static void hold_page(struct part *part)
{
	struct iovec probe = { part->to, MIN(part->size, sizeof(uint64_t)) };

	if (pipe(part->pipe) || vmsplice(part->pipe[1], &probe, 1, 0) < 0)
		undefined("a registered page cannot be held");
}

static void land(const struct part *part)
{
	size_t size = MIN(part->size, sizeof(uint64_t)), page = getpagesize();
	uint64_t mark = 0x5ca1ab1e0ddba115, before, seen = ~mark;
	unsigned char present;

	/* A hole is not the same page, and must not be filled by asking. */
	if (mincore(part->to - (uintptr_t)part->to % page, 1, &present) || !(present & 1))
		return;
	memcpy(&before, part->to, size);
	memcpy(part->to, &mark, size);
	if (read(part->pipe[0], &seen, size) > 0 && !memcmp(&seen, &mark, size))
		memcpy(part->to, part->from, part->size);
	else
		memcpy(part->to, &before, size);
}

static int cut_up(const CUDA_MEMCPY3D *copy, struct part *parts, int count)
{
	if (copy->Height * copy->Depth != 1)
		undefined("only flat downloads can outlive their process");
	for (size_t done = 0; done < copy->WidthInBytes; done += parts[count++].size) {
		char *to = (char *)copy->dstHost + done;
		size_t size = MIN(copy->WidthInBytes - done, BLOCK - (uintptr_t)to % BLOCK);

		if (count == PARTS_MAX)
			undefined("too much is queued to outlive its process");
		parts[count] = (struct part){ to, reach(copy->srcDevice + done, size), size };
		hold_page(&parts[count]);
	}
	return count;
}

static CUresult leave_remnant(int *step)
{
	struct part parts[PARTS_MAX];
	int count = 0;

	ENTER(INIT);
	for (CUstream stream = first_stream(); stream; stream = stream->next)
		for (const struct work *work = stream->first; work; work = work->next)
			if (work->copy.dstHost)
				count = cut_up(&work->copy, parts, count);
	/* No fork handler runs, so the copy of this process is nobody's member. */
	if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))
		return CUDA_SUCCESS;
	for (int ms = 0; ms < PATIENCE_MS && !__atomic_load_n(step, __ATOMIC_ACQUIRE); ms++)
		usleep(1000);
	while (count--)
		land(&parts[count]);
	__atomic_store_n(step, 2, __ATOMIC_RELEASE);
	syscall(SYS_exit_group, 0);
	return CUDA_SUCCESS;
}

void outlive(int *step)
{
	leave_remnant(step);
}
