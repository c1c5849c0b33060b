/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Graph captures, as far as other calls can spoil them. Waiting for a context, or recording its
 * work in an event, fails at once while any of its streams is being captured, and so does that
 * capture. An unsafe call, such as an allocation or a query, does the same unless the modes allow
 * it.
 */
#include "gpu/standin/internal.h"

static CUresult spoil(CUstream stream)
{
	stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static bool forbids(CUstream stream, CUstreamCaptureMode mode)
{
	if (pthread_equal(stream->capturer, pthread_self()))
		return mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
		       stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult refuse_unsafe_call(CUstreamCaptureMode mode)
{
	CUresult result = CUDA_SUCCESS;

	for (CUstream stream = first_stream(); stream; stream = stream->next)
		if (stream->capture && forbids(stream, mode))
			result = spoil(stream);
	return result;
}

CUresult refuse_call_on_context(CUcontext context)
{
	CUresult result = CUDA_SUCCESS;

	for (CUstream stream = first_stream(); stream; stream = stream->next)
		if (stream->capture && stream->context == context)
			result = spoil(stream);
	return result;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	ENTER(CONTEXT);
	stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	stream->capture_mode = mode;
	stream->capturer = pthread_self();
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	bool whole;

	ENTER(CONTEXT);
	*graph = NULL;
	whole = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
	stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
	return whole ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* Asked about the legacy stream, it reports a capture on a blocking one, and leaves that whole. */
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	bool legacy = !stream || stream == CU_STREAM_LEGACY;

	ENTER(CONTEXT);
	for (CUstream other = first_stream(); other && legacy; other = other->next)
		if (other->capture && other->blocking && other->context == current())
			return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	*status = legacy ? CU_STREAM_CAPTURE_STATUS_NONE : stream->capture;
	return CUDA_SUCCESS;
}
