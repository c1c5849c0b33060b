/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <stdlib.h>

#include "tensor/fixture.h"

SUITE(ragged);

#define LEVEL(...) level_of(SHAPE(__VA_ARGS__))

static struct cow_level level_of(const int64_t *offsets, size_t count)
{
	return (struct cow_level){ offsets, count - 1 };
}

static cow_buf *documents(void)
{
	cow_buf *tensor = iota(SHAPE(10, 1));

	OK(cow_ragged_set(tensor, (struct cow_level[]){ LEVEL(0, 2, 5), LEVEL(0, 3, 4, 6, 9, 10) },
			  2));
	return tensor;
}

static const int64_t *offsets_of(const cow_buf *tensor, int level)
{
	struct cow_level got = { 0 };

	OK(cow_ragged_level(tensor, level, &got));
	return got.offsets;
}

static void expect_level(const cow_buf *tensor, int level, struct cow_level wanted)
{
	struct cow_level got = { 0 };

	OK(cow_ragged_level(tensor, level, &got));
	cr_assert_eq(got.sequences, wanted.sequences);
	cr_assert_arr_eq(got.offsets, wanted.offsets, (wanted.sequences + 1) * sizeof(int64_t));
}

Test(ragged, a_sequence_is_a_view_with_the_levels_under_it)
{
	cow_buf *tensor = documents(), **document = slot(), **sentence = slot();

	OK(cow_ragged_sequence(tensor, 0, 1, document));
	expect_elements(*document, SHAPE(4, 5, 6, 7, 8, 9));
	cr_assert_eq(cow_ragged_levels(*document), 1);
	expect_level(*document, 0, LEVEL(0, 2, 5, 6));
	OK(cow_ragged_sequence(tensor, 1, 3, sentence));
	expect_elements(*sentence, SHAPE(6, 7, 8));
	cr_assert_eq(cow_ragged_levels(*sentence), 0);
	FAILS(cow_ragged_sequence(tensor, 0, 2, slot()), ERANGE, "no sequence 2 of 2");
	FAILS(cow_ragged_sequence(tensor, 2, 0, slot()), ERANGE, "no level 2");
}

Test(ragged, offsets_are_validated_when_set_and_the_old_ones_stay)
{
	cow_buf *tensor = documents();

	FAILS(cow_ragged_set(tensor, (struct cow_level[]){ LEVEL(1, 10) }, 1), EINVAL,
	      "start at 0");
	FAILS(cow_ragged_set(tensor, (struct cow_level[]){ LEVEL(0, 7, 6, 10) }, 1), EINVAL,
	      "fall from 7 to 6 at index 2");
	FAILS(cow_ragged_set(tensor, (struct cow_level[]){ LEVEL(0, 9) }, 1), EINVAL, "10 rows");
	FAILS(cow_ragged_set(tensor, ((struct cow_level[]){ LEVEL(0, 2), LEVEL(0, 10) }), 2),
	      EINVAL, "1 sequences under it");
	FAILS(cow_ragged_set(iota(NULL, 0), (struct cow_level[]){ LEVEL(0) }, 1), EINVAL, "rank 0");
	expect_level(tensor, 0, LEVEL(0, 2, 5));
	OK(cow_ragged_set(tensor, NULL, 0));
	cr_assert_eq(cow_ragged_levels(tensor), 0);
}

Test(ragged, reading_never_copies_and_writing_copies_one_level_once)
{
	cow_buf *tensor = documents(), **clone = slot();
	int64_t *first = NULL, *second = NULL;

	OK(cow_clone(tensor, clone));
	cr_assert_eq(offsets_of(*clone, 1), offsets_of(tensor, 1));
	OK(cow_ragged_mutable_level(*clone, 1, &first));
	OK(cow_ragged_mutable_level(*clone, 1, &second));
	cr_assert_eq(first, second);
	cr_assert_neq(first, offsets_of(tensor, 1));
	cr_assert_eq(offsets_of(*clone, 0), offsets_of(tensor, 0));
	cr_assert_eq(cow_data(*clone), cow_data(tensor));
}

Test(ragged, writing_the_data_does_not_copy_the_offsets)
{
	cow_buf *tensor = documents(), **clone = slot();

	OK(cow_clone(tensor, clone));
	cr_assert_neq(t_mutable(*clone), cow_data(tensor));
	cr_assert_eq(offsets_of(*clone, 1), offsets_of(tensor, 1));
}

Test(ragged, write_through_original_is_not_seen_by_clone_ticket_or_name)
{
	cow_buf *tensor = documents(), **copies[] = { slot(), slot(), slot() };
	int64_t *offsets = NULL;
	cow_ticket ticket;

	for (int way = 0; way < 3; way++) {
		if (way == 0)
			OK(cow_clone(tensor, copies[0]));
		else
			OK(way == 1 ? cow_export(tensor, 0, &ticket) : cow_publish(tensor, "r"));
		OK(cow_ragged_mutable_level(tensor, 0, &offsets));
		offsets[1]++;
	}
	OK(cow_import(region, &ticket, copies[1]));
	OK(cow_lookup(region, "r", copies[2]));
	OK(cow_unpublish(region, "r"));
	for (int way = 0; way < 3; way++)
		expect_level(*copies[way], 0, LEVEL(0, 2 + way, 5));
	expect_level(tensor, 0, LEVEL(0, 5, 5));
}

Test(ragged, sending_a_million_offsets_copies_none)
{
	struct cow_level level = { calloc(1000001, sizeof(int64_t)), 1000000 };
	cow_buf *tensor = iota(SHAPE(0)), **received = slot();
	cow_ticket ticket;
	uint64_t before;

	OK(cow_ragged_set(tensor, &level, 1));
	free((void *)level.offsets);
	before = t_stat(region, COW_STAT_USED);
	OK(cow_export(tensor, 0, &ticket));
	OK(cow_import(region, &ticket, received));
	cr_assert_lt(t_stat(region, COW_STAT_USED) - before, 4096);
	OK(cow_ragged_sequence(*received, 0, 999999, slot()));
}

Test(ragged, offsets_broken_by_a_writer_are_errors)
{
	cow_buf *tensor = documents();
	int64_t *offsets = NULL;

	OK(cow_ragged_mutable_level(tensor, 0, &offsets));
	offsets[2] = 6;
	FAILS(cow_ragged_check(tensor), EINVAL, "end at 6");
	FAILS(cow_ragged_sequence(tensor, 0, 1, slot()), EINVAL, "outside 0 to 5");
	offsets[1] = -1;
	FAILS(cow_ragged_sequence(tensor, 0, 0, slot()), EINVAL, "fall");
	FAILS(cow_tensor_concat(&tensor, 1, 0, 0, slot()), EINVAL, "fall");
}

Test(ragged, offsets_follow_whatever_keeps_the_first_axis)
{
	cow_buf *tensor = documents(), **out[] = { slot(), slot(), slot(), slot(), slot(), slot() };

	OK(cow_tensor_select(tensor, 1, 0, out[0]));
	OK(cow_tensor_reshape(tensor, SHAPE(10, 1, 1), out[1]));
	OK(cow_tensor_convert(tensor, COW_INT32, 1, 0, out[2]));
	OK(cow_tensor_slice(tensor, 0, 9, 10, -1, out[3]));
	OK(cow_tensor_reshape(tensor, SHAPE(5, 2), out[4]));
	OK(cow_tensor_permute(tensor, (int[]){ 1, 0 }, out[5]));
	for (int i = 0; i < 6; i++)
		cr_assert_eq(cow_ragged_levels(*out[i]), i < 3 ? 2 : 0, "case %d", i);
}

Test(ragged, concat_joins_the_offsets_of_every_level)
{
	cow_buf *parts[] = { documents(), documents(), iota(SHAPE(1, 1)) }, **joined = slot();

	OK(cow_tensor_concat(parts, 2, 0, 0, joined));
	expect_level(*joined, 0, LEVEL(0, 2, 5, 7, 10));
	expect_level(*joined, 1, LEVEL(0, 3, 4, 6, 9, 10, 13, 14, 16, 19, 20));
	FAILS(cow_tensor_concat(parts, 3, 0, 0, slot()), EINVAL, "2 levels of offsets against 0");
}

Test(ragged, strings_come_back_as_appended)
{
	static const char text[] = "ab\0cdefghij\xff";
	cow_buf **empty = slot(), **list = slot();
	cow_strings *builder = NULL;
	const void *bytes = "";
	size_t size = 0;

	OK(cow_strings_open(&builder));
	OK(cow_strings_pack(builder, region, empty));
	for (size_t i = 0; i < 5000; i++)
		OK(cow_strings_append(builder, text, i % sizeof(text)));
	OK(cow_strings_pack(builder, region, list));
	cow_strings_close(builder);
	OK(cow_ragged_check(*list));
	for (size_t i = 0; i < 5000; i++) {
		OK(cow_strings_get(*list, i, &bytes, &size));
		CHECK(size == i % sizeof(text) && !memcmp(bytes, text, size));
	}
	FAILS(cow_strings_get(*list, 5000, &bytes, &size), ERANGE, "5000");
	FAILS(cow_strings_get(*empty, 0, &bytes, &size), ERANGE, "of 0");
	FAILS(cow_strings_get(documents(), 0, &bytes, &size), EPROTOTYPE, "one level");
}
