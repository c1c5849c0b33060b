/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The kernels: the inner loops of copying, converting and comparing. simd/ builds them once for
 * each instruction set, and tuning.c picks one table of them. The words tile, strip and stage
 * are explained in plan.h.
 */
#ifndef CW_COPY_KERNELS_H
#define CW_COPY_KERNELS_H

#include "copy/layout.h"

#define CW_LINE INT64_C(64)

/* Bytes read, and bytes written, before it is the other's turn. */
#define CW_BURST (4 * CW_LINE)
/* Bytes from which a run is as quick as a flat copy. */
#define CW_LONG_RUN 1024

/* Where something lies in both operands, or in the source and the stage. */
struct cw_place {
	int64_t dst, src;
};

/*
 * A square of @side by @side cells, whose rows fill a window. Each row is loaded from the source,
 * and a lookup spreads its bytes over the cells. The square is transposed. Then a second lookup
 * collects each row's bytes in the destination's order, and the row is stored.
 */
struct cw_tile {
	_Alignas(CW_LINE) uint8_t spread[CW_LINE];
	uint8_t collect[CW_LINE];
	/* False for a lookup that would change nothing. A tile of one row needs only the first. */
	bool spreads, collects;
	int side, loads, stores;
	int load_bytes, store_bytes;
	int64_t from[CW_LINE], to[CW_LINE]; /* of the rows; past @loads, the first again */
};

/*
 * Only whole lines can be streamed, so the partial lines at the ends of a row wait here for the
 * rest of their bytes. The rows of a panel are numbered twice: in the order in which they come, and
 * in the destination's.
 */
struct cw_seams {
	/* By the first number: what a row leaves for the one that continues it in a later strip. */
	char (*tail)[CW_LINE];
	char **tail_end; /* a tail has the bytes of its line before this; or NULL */
	/* By the second: where a row starts and the one before it ends, whichever came first. */
	char (*half)[CW_LINE];
	struct cw_border {
		char *at;   /* or NULL */
		bool upper; /* the half has the bytes from there on, not those before */
	} * border;
};

/* Where a row of a strip lies, from the strip's first. */
struct cw_row {
	int64_t dst, src, index;
	int32_t staged; /* when it is ready to be written */
	int16_t tail, border;
};

/*
 * Memory is kept busy only if it is read and written all the time. So while a kernel works on one
 * strip, it keeps stopping to prefetch some of the next block, and to write some of the last strip.
 */
struct cw_chores {
	/* Offsets to prefetch, four at a time: in the source, then in the destination. */
	const int64_t *fetch, *fetch_middle, *fetch_end;
	const char *origin[2];
	bool near; /* into the first cache, and not the second */
	/* Rows of @bytes, the first less @done. A line before and after each may be read. */
	const struct cw_row *row, *row_end;
	char *dst;
	const char *src;
	int64_t bytes, done, tail, border;
	bool ends;	       /* no later strip continues them */
	struct cw_seams seams; /* with no memory, the stores are plain ones */
	int64_t writes_due;    /* bytes */
	/* Times 2^CW_PACE: fours that are due; and fours and bytes for each byte of work. */
	int64_t fetches_due, fetch_pace, write_pace;
};

#define CW_PACE 24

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
	int vector; /* bytes */
	int window; /* bytes that one lookup reaches; a vector holds one for each of some tiles */
	int least_row; /* of a tile; one that is less than a window is two such, which overlap */

	/* Those that take chores do what falls due with the bytes that they make. NULL is for none.
	 */

	/* Copy units of @unit bytes along at least two axes, the first innermost. */
	void (*move)(char *dst, const char *src, const struct cw_axis *axis, int ndim, int64_t unit,
		     struct cw_chores *chores);
	/* Copy the tile at each place. Each counts as @bytes. The last place is listed twice. */
	void (*tiles)(char *dst, const char *src, const struct cw_tile *tile,
		      const struct cw_place *places, int64_t count, int64_t bytes,
		      struct cw_chores *chores);
	void (*catch_up)(struct cw_chores *chores, int64_t bytes);
	/* Write out what waits under @count numbers, and order all streaming stores before later
	 * ones. */
	void (*finish)(const struct cw_seams *seams, int64_t count);
	void (*stream_flat)(char *dst, const char *src, size_t size);
	/* It prefetches as many bytes of the next pair as it compares. */
	bool (*equal)(const char *a, const char *b, size_t size, const char *next_a,
		      const char *next_b);

	/* Any real type of up to 32 bits also converts to float64. */
	void (*convert)(char *dst, const char *src, int64_t count, const struct cw_conversion *how,
			struct cw_chores *chores);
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
