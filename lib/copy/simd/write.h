/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernels that move whole cache lines, and fetch the next block meanwhile. Streaming stores
 * bypass the cache, and are quick only for whole lines, so a row's last partial line is kept back
 * until the next strip completes it.
 */
#ifndef CW_COPY_SIMD_WRITE_H
#define CW_COPY_SIMD_WRITE_H

#include "copy/simd/types.h"

/* How far ahead to prefetch in a long run. */
#define DISTANCE 4096

INLINE void copy_line(char *to, const char *from, bool streams)
{
	UNROLL
	for (int i = 0; i < CW_LINE; i += VECTOR) {
		if (streams)
			stream(to + i, load(from + i));
		else
			store(to + i, load(from + i));
	}
}

INLINE void prefetch_ahead(const char *at)
{
	__builtin_prefetch((const void *)((uintptr_t)at + DISTANCE), 0, 2);
}

INLINE void copy_burst(char *to, const char *from, bool streams)
{
	UNROLL
	for (int i = 0; i < CW_BURST; i += CW_LINE)
		copy_line(to + i, from + i, streams);
}

INLINE void fetch_due(struct cw_pacer *pacer, int64_t bytes)
{
	const int64_t one = INT64_C(1) << 32;

	for (pacer->credit += pacer->pace * bytes; pacer->credit >= one; pacer->credit -= one) {
		const struct cw_fetch *fetch = pacer->next++;

		if (pacer->gather) {
			uintptr_t ahead = pacer->origin + fetch[CW_GATHER_LEAD].at + CW_LINE - 1;

			if (pacer->nontemporal) {
				UNROLL
				for (int i = 0; i < CW_BURST; i += CW_LINE)
					__builtin_prefetch((const void *)(ahead + i), 0, 0);
			} else {
				cw_prefetch_four(ahead, CW_LINE);
			}
			copy_burst(pacer->gather + fetch->arg,
				   (const char *)(pacer->origin + fetch->at), false);
		} else {
			cw_prefetch_four(pacer->origin + fetch->at, fetch->arg);
		}
	}
}

KERNEL void fetch_ahead(struct cw_pacer *shared, int64_t bytes)
{
	struct cw_pacer pacer = *shared;

	fetch_due(&pacer, bytes);
	*shared = pacer;
}

/* Copy the whole lines among @bytes, and give their bytes. */
INLINE int64_t copy_lines(char *to, const char *from, int64_t bytes, struct cw_pacer *pacer,
			  bool streams)
{
	int64_t done = 0;

	for (; done + CW_BURST <= bytes; done += CW_BURST) {
		fetch_due(pacer, CW_BURST);
		copy_burst(to + done, from + done, streams);
	}
	fetch_due(pacer, bytes - done);
	for (; done + CW_LINE <= bytes; done += CW_LINE)
		copy_line(to + done, from + done, streams);
	return done;
}

KERNEL void store_rows(const struct cw_rows *given, struct cw_lookahead *lookahead)
{
	const struct cw_rows rows = *given;
	struct cw_pacer pacer = lookahead->pacer;

	for (int64_t row = 0; row < rows.count; row++) {
		char *to = rows.dst + row * rows.dst_pitch;
		const char *from = rows.src + row * rows.src_pitch;
		int64_t done = copy_lines(to, from, rows.bytes, &pacer, false);

		if (!done)
			copy_part(to, from, rows.bytes);
		else if (done < rows.bytes)
			copy_line(to + rows.bytes - CW_LINE, from + rows.bytes - CW_LINE, false);
	}
	lookahead->pacer = pacer;
}

INLINE void write_tail(struct cw_lookahead *lookahead, int64_t tail)
{
	char *end = lookahead->tail_end[tail];
	int64_t bytes = (int64_t)((uintptr_t)end % CW_LINE);

	if (end)
		copy_part(end - bytes, lookahead->tail[tail], bytes);
}

/* Only whole lines are streamed: memory would have to read a partial one back, slowly. */
KERNEL __attribute__((noinline)) void stream_any(const struct cw_rows *given,
						 struct cw_lookahead *lookahead, int64_t first,
						 int64_t tail, int tail_step)
{
	const struct cw_rows rows = *given;
	struct cw_pacer pacer = lookahead->pacer;

	for (int64_t row = first; row < rows.count; row++, tail += tail_step) {
		char *to = rows.dst + row * rows.dst_pitch, *line = lookahead->tail[tail];
		const char *from = rows.src + row * rows.src_pitch;
		int64_t offset = (int64_t)((uintptr_t)to % CW_LINE);
		int64_t done = MIN(-offset & (CW_LINE - 1), rows.bytes);
		bool keeps = false;

		if (lookahead->tail_end[tail] == to) {
			fill_line(line, offset, from, done);
			keeps = offset + done < CW_LINE;
			if (!keeps)
				copy_line(to - offset, line, true);
		} else {
			write_tail(lookahead, tail);
			if (done)
				copy_part(to, from, done);
		}
		pacer.credit += pacer.pace * done;
		done += copy_lines(to + done, from + done, rows.bytes - done, &pacer, true);
		if (done < rows.bytes) {
			fill_line(line, 0, from + done, rows.bytes - done);
			keeps = true;
		}
		lookahead->tail_end[tail] = keeps ? to + rows.bytes : NULL;
	}
	lookahead->pacer = pacer;
}

/*
 * The inside of a transposition has rows of one burst, which go on where their tails end. There
 * are only a few cycles to spend on each. Gives how many rows were of that kind.
 */
INLINE int64_t stream_bursts(const struct cw_rows *rows, struct cw_lookahead *lookahead,
			     int64_t tail)
{
	const int64_t count = rows->count, pitch = rows->dst_pitch;
	struct cw_pacer pacer = lookahead->pacer;
	const char *from = rows->src;
	char *to = rows->dst, *line = lookahead->tail[tail], **end = &lookahead->tail_end[tail];
	int64_t row = 0;

	for (; row < count; row++, to += pitch, from += CW_BURST, line += CW_LINE) {
		int64_t offset = (int64_t)((uintptr_t)to % CW_LINE);

		if (offset && end[row] != to)
			break;
		fetch_due(&pacer, CW_BURST);
		if (!offset) {
			copy_burst(to, from, true);
			continue;
		}
		fill_line(line, offset, from, CW_LINE - offset);
		copy_line(to - offset, line, true);
		UNROLL
		for (int i = CW_LINE; i < CW_BURST; i += CW_LINE)
			copy_line(to + i - offset, from + i - offset, true);
		fill_line(line, 0, from + CW_BURST - offset, offset);
		end[row] = to + CW_BURST;
	}
	lookahead->pacer = pacer;
	return row;
}

KERNEL void stream_rows(const struct cw_rows *rows, struct cw_lookahead *lookahead, int64_t tail,
			int tail_step)
{
	int64_t done = 0;

	if (tail_step && rows->bytes == CW_BURST && rows->src_pitch == CW_BURST)
		done = stream_bursts(rows, lookahead, tail);
	if (done < rows->count)
		stream_any(rows, lookahead, done, tail + done, tail_step);
}

KERNEL void finish(struct cw_lookahead *lookahead, int64_t tails)
{
	for (int64_t tail = 0; tail < tails; tail++)
		write_tail(lookahead, tail);
	fence();
}

KERNEL void stream_flat(char *dst, const char *src, size_t size)
{
	size_t done = MIN(-(uintptr_t)dst % CW_LINE, size);

	if (done)
		copy_part(dst, src, (int64_t)done);
	for (; done + CW_LINE <= size; done += CW_LINE)
		copy_line(dst + done, src + done, true);
	if (done < size)
		copy_part(dst + done, src + done, (int64_t)(size - done));
	fence();
}

KERNEL bool equal(const char *a, const char *b, size_t size, const char *next_a, const char *next_b)
{
	size_t done = 0;

	for (; done + CW_BURST <= size; done += CW_BURST) {
		vec differ = { 0 };

		UNROLL
		for (int i = 0; i < CW_BURST; i += CW_LINE) {
			__builtin_prefetch(next_a + done + i, 0, 2);
			__builtin_prefetch(next_b + done + i, 0, 2);
		}
		UNROLL
		for (int i = 0; i < CW_BURST; i += VECTOR)
			differ |= load(a + done + i) ^ load(b + done + i);
		if (any(differ))
			return false;
	}
	return done == size || !memcmp(a + done, b + done, size - done);
}

#endif
