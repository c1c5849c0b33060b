/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The fuzz targets, which libFuzzer and the ordinary suite both run. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "support/support.h"

/* Takes one input, and what running it gives. */
typedef void fuzz_sink(const void *data, size_t size, int expected);

struct fuzz_target {
	const char *name;
	/* Gives the library's verdict on the input. Aborts if the library breaks a promise. */
	int (*run)(const uint8_t *data, size_t size);
	/* The inputs to start from, and those that once found a bug. */
	void (*seeds)(fuzz_sink *sink);
};

extern const struct fuzz_target fuzz_ticket, fuzz_region, fuzz_npy, fuzz_npz, fuzz_gguf,
	fuzz_safetensors;

#endif
