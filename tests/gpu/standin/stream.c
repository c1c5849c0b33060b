/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Streams and events. */
#include <stdlib.h>

#include "gpu/standin/internal.h"

#define STREAMS_MAX 64

struct CUevent_st {
	CUcontext context;
	bool asked;
	/* How far each stream has to get. */
	int count;
	struct {
		CUstream stream;
		uint64_t position;
	} marks[STREAMS_MAX];
};

static CUstream streams;

void stream_add(CUstream stream, CUcontext context)
{
	*stream = (struct CUstream_st){ streams, context };
	streams = stream;
}

CUstream first_stream(void)
{
	return streams;
}

static CUresult resolve(CUstream *stream)
{
	if (!*stream || *stream == CU_STREAM_LEGACY)
		*stream = &current()->default_stream;
	if ((*stream)->destroyed)
		undefined("a stream is used after it was destroyed");
	return (*stream)->context == current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult enqueue(CUstream stream, struct work work)
{
	CUresult result = resolve(&stream);
	struct work *queued;

	if (result)
		return result;
	if (stream->capture)
		undefined("work is queued on a stream that is being captured");
	if (stream->blocking)
		undefined("work on a blocking stream is not modelled");
	queued = malloc(sizeof(*queued));
	*queued = work;
	*(stream->first ? &stream->last->next : &stream->first) = queued;
	stream->last = queued;
	stream->queued++;
	return CUDA_SUCCESS;
}

/* Whether the stream got to @position. */
static bool advance(CUstream stream, uint64_t position, bool wait)
{
	while (stream->done < position) {
		struct work *work = stream->first;

		if (work->run(work)) {
			stream->first = work->next;
			stream->done++;
			free(work->argument);
			free(work);
		} else if (wait) {
			pause_unlocked();
		} else {
			return false;
		}
	}
	return true;
}

CUresult finish(CUstream stream)
{
	CUresult result = resolve(&stream);

	if (!result)
		advance(stream, stream->queued, true);
	return result;
}

bool queued_work_needs(const void *host)
{
	for (CUstream stream = streams; stream && !cow_standin.fault; stream = stream->next)
		for (const struct work *work = stream->first; work; work = work->next)
			if (work->host == host)
				return true;
	return false;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	ENTER(WORK);
	*stream = malloc(sizeof(**stream));
	stream_add(*stream, current());
	(*stream)->blocking = !(flags & CU_STREAM_NON_BLOCKING);
	return CUDA_SUCCESS;
}

/* Its work still runs. */
CUresult cuStreamDestroy(CUstream stream)
{
	ENTER(INIT);
	stream->destroyed = true;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	ENTER(CONTEXT | LIVING | UNSAFE);
	return finish(stream);
}

CUresult cuCtxSynchronize(void)
{
	ENTER(CONTEXT | LIVING);
	if (refuse_call_on_context(current()))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	for (CUstream stream = streams; stream; stream = stream->next)
		if (stream->context == current())
			advance(stream, stream->queued, true);
	return CUDA_SUCCESS;
}

static bool value_reached(struct work *work)
{
	return __atomic_load_n((uint32_t *)work->address, __ATOMIC_ACQUIRE) >= work->value;
}

bool any_stream_stalled(void)
{
	for (CUstream stream = streams; stream; stream = stream->next)
		for (struct work *work = stream->first; work; work = work->next)
			if (work->run == value_reached && !value_reached(work))
				return true;
	return false;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags)
{
	ENTER(WORK);
	if (flags != CU_STREAM_WAIT_VALUE_GEQ)
		return CUDA_ERROR_NOT_SUPPORTED;
	return enqueue(stream,
		       (struct work){ .run = value_reached, .address = address, .value = value });
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	ENTER(WORK);
	(void)flags;
	*event = calloc(1, sizeof(**event));
	(*event)->context = current();
	cow_standin.events++;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	ENTER(CONTEXT);
	free(event);
	cow_standin.events--;
	return CUDA_SUCCESS;
}

/* Mark the end of @only, or of all the streams of @context. */
static CUresult mark(CUevent event, CUcontext context, CUstream only)
{
	if (event->context != context)
		return CUDA_ERROR_INVALID_HANDLE;
	event->asked = false;
	event->count = 0;
	for (CUstream stream = streams; stream; stream = stream->next) {
		if (stream->context != context || (only && stream != only) || !stream->first)
			continue;
		if (event->count == STREAMS_MAX)
			undefined("too many streams have work");
		event->marks[event->count].stream = stream;
		event->marks[event->count++].position = stream->queued;
	}
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER(WORK);
	return resolve(&stream) ?: mark(event, stream->context, stream);
}

__attribute__((visibility("default"))) CUresult cuCtxRecordEvent(CUcontext context, CUevent event);

CUresult cuCtxRecordEvent(CUcontext context, CUevent event)
{
	ENTER(WORK);
	return refuse_call_on_context(context) ?: mark(event, context, NULL);
}

CUresult cuEventQuery(CUevent event)
{
	bool asked, ready = true;

	ENTER(LIVING | UNSAFE);
	asked = event->asked;
	event->asked = true;
	for (int i = 0; i < event->count; i++)
		ready &= asked ? advance(event->marks[i].stream, event->marks[i].position, false) :
				 event->marks[i].stream->done >= event->marks[i].position;
	return ready ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER(LIVING | UNSAFE);
	for (int i = 0; i < event->count; i++)
		advance(event->marks[i].stream, event->marks[i].position, true);
	return CUDA_SUCCESS;
}
