/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernels: the inner loops of copying, converting and comparing. simd/ builds them once for
 * each instruction set, and tuning.c picks one table of them. The words unit, block, strip and
 * stage are explained in plan.h.
 */
#ifndef CW_COPY_KERNELS_H
#define CW_COPY_KERNELS_H

#include "copy/layout.h"

#define CW_LINE INT64_C(64)

/* The most rows of a block that can have a tail: an end in the middle of a cache line. */
#define CW_TAILS 576
/* Bytes read, and bytes written, before it is the other's turn. */
#define CW_BURST (4 * CW_LINE)
#define CW_FETCHES 2560
/* How many fetches a gather prefetches ahead of its copying. */
#define CW_GATHER_LEAD 16

/* Four prefetches that lie @arg apart; or, in a gather, a burst to copy to the offset @arg. */
struct cw_fetch {
	uintptr_t at;
	int64_t arg;
};

/* How to fetch a block that the plan may gather, that is, copy to a compact buffer first. */
enum cw_fetch_mode {
	CW_GATHER_NONTEMPORAL, /* copy it, prefetching past the second cache */
	CW_GATHER,
	CW_PREFETCH,
	CW_FETCH_MODES,
};

struct cw_trial {
	int blocks;
	enum cw_fetch_mode best;
	uint64_t best_cost, since_ns;
};

/* Spreads a list of fetches over the bytes of a block. */
struct cw_pacer {
	const struct cw_fetch *next;
	uintptr_t origin;     /* added to their addresses */
	int64_t credit, pace; /* fetches, and fetches a byte, times 2^32 */
	char *gather;	      /* NULL to prefetch only */
	bool nontemporal;     /* CW_GATHER_NONTEMPORAL */
};

static inline __attribute__((always_inline)) void cw_prefetch_four(uintptr_t at, int64_t step)
{
	__builtin_prefetch((const void *)at, 0, 2);
	__builtin_prefetch((const void *)(at + step), 0, 2);
	__builtin_prefetch((const void *)(at + 2 * step), 0, 2);
	__builtin_prefetch((const void *)(at + 3 * step), 0, 2);
}

/* What a thread carries from block to block, when the data is too large for its own caches. */
struct cw_lookahead {
	/* The start of a row's last line, kept until the rest comes so that it can be streamed. */
	_Alignas(CW_LINE) char tail[CW_TAILS][CW_LINE];
	char *tail_end[CW_TAILS]; /* where the kept bytes end in the destination; NULL for none */
	/* The next block, fetched at an even pace while this one is written. */
	struct cw_fetch ahead[CW_FETCHES + CW_GATHER_LEAD];
	int64_t count;
	int64_t listed_nx,
		listed_ny; /* the list also serves other blocks of this size with even rows */
	struct cw_pacer pacer;
	enum cw_fetch_mode mode;
	struct cw_trial trial;
};

/* @count rows of @bytes each, on both sides. */
struct cw_rows {
	char *dst;
	const char *src;
	int64_t dst_pitch, src_pitch, bytes, count;
};

#define CW_PATTERN_BYTES 8192
#define CW_PATTERN_VECTORS 64

/*
 * A rearrangement of bytes that repeats along an axis. Each vector of a period's output is the OR
 * of some terms; a term looks bytes up in one window of the source.
 */
struct cw_pattern {
	int64_t period;	  /* items */
	int64_t item;	  /* bytes of output for each step along the axis */
	int64_t src_step; /* of that axis */
	int vectors;
	struct {
		int offset, terms;
	} vector[CW_PATTERN_VECTORS];
	int64_t window[CW_PATTERN_BYTES / 32];
	uint8_t lookup[CW_PATTERN_BYTES]; /* a vector for each term; 0x80 gives zero */
};

struct cw_conversion {
	enum cow_dtype to, from;
	double scale;
};

/* What the exact comparison of doubles needs, and its count. */
struct cw_exact_test {
	double tolerance;
	bool nan_equal;
	int64_t threshold; /* a pair matters if the bits of its error exceed this; NaN's are
			      INT64_MAX */
	uint64_t failures;
};

struct cw_kernels {
	const char *name;
	int vector;   /* bytes */
	int window;   /* bytes that one lookup reaches */
	int any_unit; /* bytes up to which units of every size can be transposed */

	/* Copy units of @unit bytes along at least two axes, the first innermost. */
	void (*move)(char *dst, const char *src, const struct cw_axis *axis, int ndim,
		     int64_t unit);
	/*
	 * Write @ny dense rows of @nx units; unit (x, y) comes from @src + @row[x] + y * @unit. The
	 * table is read, and the output overrun, up to whole tiles and one more vector. @unit is at
	 * most 16, and a power of two if it exceeds @any_unit.
	 */
	void (*transpose)(char *stage, const char *src, const int64_t *row, int64_t nx, int64_t ny,
			  int64_t unit);
	/* The rows have at least one period. */
	void (*shuffle)(const struct cw_rows *rows, const struct cw_pattern *pattern);
	/* Do the fetches that fall due with @bytes of the block. */
	void (*fetch_due)(struct cw_pacer *pacer, int64_t bytes);
	/* Copy rows while doing so. */
	void (*store)(const struct cw_rows *rows, struct cw_lookahead *lookahead);
	/*
	 * The same with streaming stores. Row i continues the tail number @tail + i * @tail_step.
	 */
	void (*stream)(const struct cw_rows *rows, struct cw_lookahead *lookahead, int64_t tail,
		       int tail_step);
	/* Write the first @tails tails out, and order all streaming stores before later ones. */
	void (*finish)(struct cw_lookahead *lookahead, int64_t tails);
	void (*stream_flat)(char *dst, const char *src, size_t size);
	/* It prefetches as many bytes of the next pair as it compares. */
	bool (*equal)(const char *a, const char *b, size_t size, const char *next_a,
		      const char *next_b);

	/* Any real type of up to 32 bits also converts to float64. */
	void (*convert)(char *dst, const char *src, int64_t count, const struct cw_conversion *how);
	/* How many bytes from the start surely pass, as a quick test can tell. */
	int64_t (*skip_passing)(const char *a, const char *b, int64_t bytes, enum cow_dtype dtype,
				double tolerance);
	/* Count failures in whole vectors, up to one with a pair that matters. Gives how far it
	 * came. */
	int64_t (*count_failures)(const double *a, const double *b, int64_t count,
				  struct cw_exact_test *test);
};

extern const struct cw_kernels cw_kernels_avx512, cw_kernels_avx2, cw_kernels_portable;

/* The kernels, and the sizes from which each method pays. Tests set their own. */
struct cw_tuning {
	const struct cw_kernels *kernels;
	int64_t plan_from;	/* elements */
	int64_t lookahead_from; /* bytes, as are the rest */
	int64_t stream_from;
	int64_t share; /* the least that is worth waking a thread for */
	int idle_ms;   /* after which a thread that has had no work ends */
};

extern struct cw_tuning cw_tuned;

/* The @nth best kernels that this processor can run, from 0; NULL after the last. */
const struct cw_kernels *cw_kernels_usable(int nth);
void cw_tune(void);

static inline const struct cw_tuning *cw_tuning(void)
{
	/* Pairs with the release in cw_tune(). */
	if (cw_unlikely(!cw_acquire(&cw_tuned.kernels)))
		cw_tune();
	return &cw_tuned;
}

#endif
