/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The fuzz targets without libFuzzer: their seeds and findings, and random changes to those. */
#include <criterion/criterion.h>
#include <string.h>

#include "fuzz/fuzz.h"

#define INPUT_MAX 1024

TestSuite(replay, .timeout = 120);

static const struct fuzz_target *target;
static unsigned variants;

static void replay(const void *data, size_t size, int expected)
{
	static uint64_t state;
	static unsigned number;
	uint8_t changed[INPUT_MAX];
	int verdict = target->run(data, size);

	cr_expect_eq(verdict, expected, "seed %u gives %d, not %d: %s", number, verdict, expected,
		     cow_last_error());
	number++;
	CHECK(size <= sizeof(changed));
	for (unsigned i = 0; i < variants; i++) {
		memcpy(changed, data, size);
		changed[t_random(&state) % size] ^= 1 << t_random(&state) % 8;
		target->run(changed, size);
	}
}

static void replay_all(const struct fuzz_target *which, unsigned variants_of_each)
{
	target = which;
	variants = variants_of_each;
	target->seeds(replay);
}

Test(replay, altered_ticket_is_refused_or_redeems_one_buffer)
{
	replay_all(&fuzz_ticket, 20);
}

Test(replay, damaged_region_is_refused_untouched_or_stays_sound)
{
	replay_all(&fuzz_region, 10);
}

Test(replay, npy_file_is_refused_or_survives_a_round_trip)
{
	replay_all(&fuzz_npy, 200);
}

Test(replay, npz_file_is_refused_or_matches_what_it_loads_as)
{
	replay_all(&fuzz_npz, 200);
}

Test(replay, gguf_file_is_refused_or_matches_what_it_loads_as)
{
	replay_all(&fuzz_gguf, 200);
}

Test(replay, safetensors_file_is_refused_or_survives_a_round_trip)
{
	replay_all(&fuzz_safetensors, 200);
}
