/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include <stdio.h>
#include <stdlib.h>

#include "share/description.h"
#include "tensor/fixture.h"

SUITE(checkpoint);

static cow_buf *model(void)
{
	static const char *const names[] = { "z", "", "bias", "a/b" };
	cow_buf **flipped = slot(), **checkpoint = slot();

	OK(cow_tensor_slice(iota(SHAPE(3)), 0, 2, 3, -1, flipped));
	OK(cow_checkpoint_create(
		region, names,
		(cow_buf *[]){ *flipped, iota(SHAPE(0, 2)), iota(NULL, 0), iota(SHAPE(100, 300)) },
		4, (struct cow_metadata[]){ { "step", "7" }, { "format", "pt" } }, 2, 0,
		checkpoint));
	return *checkpoint;
}

Test(checkpoint, tensors_are_dense_aligned_and_in_the_order_given)
{
	static const size_t offsets[] = { 0, 64, 64, 128 };
	cow_buf *checkpoint = model(), **tensor = slot();
	struct cow_metadata pair = { "", "" };
	struct cow_entry entry;

	cr_assert_eq(cow_checkpoint_count(checkpoint), 4);
	for (size_t i = 0; i < 4; i++) {
		OK(cow_checkpoint_entry(checkpoint, i, &entry));
		cr_assert_eq(entry.layout.offset, offsets[i]);
	}
	cr_assert_arr_eq(cow_data(checkpoint), ((int32_t[16]){ 2, 1, 0 }), 64);
	OK(cow_checkpoint_get(checkpoint, "a/b", tensor));
	expect_shape(*tensor, SHAPE(100, 300));
	cr_assert_eq(cow_data(*tensor), (const char *)cow_data(checkpoint) + 128);
	OK(cow_checkpoint_metadata(checkpoint, 1, &pair));
	cr_assert_str_eq(pair.value, "pt");
	FAILS(cow_checkpoint_metadata(checkpoint, 2, &pair), ERANGE, "no pair 2");
	FAILS(cow_checkpoint_entry(checkpoint, 4, &entry), ERANGE, "no tensor 4");
	FAILS(cow_checkpoint_find(checkpoint, "a", &entry), ENOENT, "\"a\"");
	FAILS(cow_checkpoint_find(*tensor, "a", &entry), EPROTOTYPE, "not a checkpoint");
}

Test(checkpoint, a_described_one_has_ties_and_an_extra_and_is_no_copy)
{
	cow_buf *buf = iota(SHAPE(64)), *extra = iota(SHAPE(3)), **found = slot(), **got = slot();
	struct cow_entry entries[] = { { "b" }, { "a" } }, entry;

	FAILS(cow_checkpoint_extra(model(), got), ENOENT, "no extra");
	OK(cow_layout_init(&entries[0].layout, COW_INT32, SHAPE(4, 4)));
	entries[1].layout = entries[0].layout;
	entries[0].layout.offset = 256;
	FAILS(cow_checkpoint_describe(buf, entries, 2, NULL), ERANGE, "tensor 0");
	entries[0].layout.offset = 4;
	FAILS(cow_checkpoint_describe(buf, entries, 2, NULL), EINVAL, "aligned");
	entries[0].layout.offset = entries[1].layout.offset = 64;
	OK(cow_checkpoint_describe(buf, entries, 2, extra));
	OK(cow_publish(buf, "model"));
	OK(cow_lookup(region, "model", found));
	OK(cow_unpublish(region, "model"));
	OK(cow_checkpoint_find(*found, "a", &entry));
	cr_assert_eq((const char *)cow_data(*found) + entry.layout.offset,
		     (const char *)cow_data(buf) + 64);
	OK(cow_checkpoint_extra(*found, got));
	expect_shape(*got, SHAPE(3));
	got = slot();
	OK(cow_checkpoint_gather(region, *found, got));
	cr_assert_eq(cow_data(*got), cow_data(buf));
}

Test(checkpoint, one_is_gathered_from_a_labelled_bundle)
{
	cow_buf *items[] = { iota(SHAPE(2)), iota(SHAPE(6)) }, **bundle = slot(), **got = slot();
	struct cow_entry entries[] = { { "columns", { COW_INT32, 2, 4, { 2, 2 }, { 1, 3 } } },
				       { "pair", { COW_INT32, 1, 0, { 2 }, { 1 } } } },
			 entry;

	OK(cow_bundle_create(region, "x", 1, items, 2, bundle));
	FAILS(cow_checkpoint_gather(region, *bundle, got), EPROTOTYPE, "bundle");
	FAILS(cow_bundle_label(*bundle, entries, (size_t[]){ 1, 2 }, 2), ERANGE, "no item 2");
	FAILS(cow_bundle_label(*bundle, entries, (size_t[]){ 0, 0 }, 2), ERANGE, "needs 24");
	FAILS(cow_bundle_label(items[0], entries, (size_t[]){ 1, 0 }, 2), EPROTOTYPE, "bundle");
	OK(cow_bundle_label(*bundle, entries, (size_t[]){ 1, 0 }, 2));
	cr_assert_eq(cow_bundle_count(*bundle), 2);
	FAILS(cow_checkpoint_find(*bundle, "pair", &entry), EPROTOTYPE, "cow_checkpoint_gather");
	OK(cow_checkpoint_get(*bundle, "pair", got));
	cr_assert_eq(cow_data(*got), cow_data(items[0]));
	got = slot();
	OK(cow_checkpoint_gather(region, *bundle, got));
	cr_assert_eq(cow_checkpoint_count(*got), 2);
	cr_assert_arr_eq(cow_data(*got), ((int32_t[]){ 1, 4, 2, 5 }), 16);
}

Test(checkpoint, what_would_be_lost_is_refused)
{
	cow_buf *tensors[] = { iota(SHAPE(1)), iota(SHAPE(1)) };
	const struct cow_metadata twice[] = { { "k", "1" }, { "k", "2" } };
	const char *names[] = { "w", "w" };

	FAILS(cow_checkpoint_create(region, names, tensors, 2, NULL, 0, 0, slot()), EEXIST,
	      "\"w\" occurs twice");
	FAILS(cow_checkpoint_alloc(region, NULL, 0, twice, 2, 0, slot()), EEXIST, "key \"k\"");
	OK(cow_ragged_set(tensors[0], &(struct cow_level){ (int64_t[]){ 0, 1 }, 1 }, 1));
	FAILS(cow_checkpoint_create(region, names, tensors, 1, NULL, 0, 0, slot()), ENOTSUP,
	      "ragged");
}

Test(checkpoint, each_of_many_tensors_is_found_by_name)
{
	enum {
		MANY = 20000
	};
	static struct cow_entry entries[MANY];
	static char names[MANY][8];
	cow_buf **checkpoint = slot();
	struct cow_entry found;

	for (int i = 0; i < MANY; i++) {
		snprintf(names[i], sizeof(names[i]), "%d", i * 7919 % MANY);
		entries[i] = (struct cow_entry){ names[i], { COW_INT8 } };
	}
	OK(cow_checkpoint_alloc(region, entries, MANY, NULL, 0, 0, checkpoint));
	for (int i = 0; i < MANY; i++) {
		OK(cow_checkpoint_find(*checkpoint, names[i], &found));
		EQUAL(found.layout.offset, i * 64);
	}
}

static void edit_through_one_mapping(void)
{
	cow_buf *checkpoint = t_lookup(region, "m"), *tensor;
	unsigned before = t_mappings();
	char *base = t_map(checkpoint);
	struct cow_entry entry;

	CHECK(t_mappings() <= before + 3);
	OK(cow_checkpoint_find(checkpoint, "a/b", &entry));
	((int32_t *)(base + entry.layout.offset))[5] = -1;
	OK(cow_checkpoint_get(checkpoint, "a/b", &tensor));
	EQUAL(element(tensor, 5), -1);
	EQUAL(element(tensor, 6), 6);
}

Test(checkpoint, a_worker_maps_it_once_and_its_edits_stay_its_own)
{
	cow_buf **checkpoint = slot(), **tensor = slot();
	pid_t child;

	OK(cow_publish(model(), "m"));
	IN_CHILD (child)
		edit_through_one_mapping();
	t_join(child);
	OK(cow_lookup(region, "m", checkpoint));
	OK(cow_checkpoint_get(*checkpoint, "a/b", tensor));
	cr_assert_eq(element(*tensor, 5), 5);
	OK(cow_unpublish(region, "m"));
}

Test(checkpoint, replacing_it_raises_the_version_and_leaves_readers_theirs)
{
	cow_buf **old = slot(), **empty = slot(), **new = slot();
	uint64_t version = 0;

	OK(cow_publish(model(), "m"));
	OK(cow_lookup_newer(region, "m", &version, 0, old));
	OK(cow_checkpoint_alloc(region, NULL, 0, NULL, 0, 0, empty));
	OK(cow_publish(*empty, "m"));
	OK(cow_lookup_newer(region, "m", &version, 0, new));
	cr_assert_eq(cow_checkpoint_count(*old), 4);
	cr_assert_eq(cow_checkpoint_count(*new), 0);
	OK(cow_unpublish(region, "m"));
}

/* Whatever is accepted must lie inside the buffer. Returns how many reads were refused. */
static int read_everything(cow_buf *buf)
{
	struct cow_metadata pair;
	struct cow_entry entry;
	int refused = 0;

	for (size_t i = 0; i < 5; i++) {
		size_t first = 0, size = 0;
		int error = i == 4 ? cow_tensor_layout(buf, &entry.layout) :
				     cow_checkpoint_entry(buf, i, &entry);

		if (!error)
			OK(cow_layout_span(&entry.layout, &first, &size));
		CHECK(first + size <= cow_size(buf));
		refused += error == -EUCLEAN;
		if (!cow_checkpoint_metadata(buf, i, &pair))
			CHECK(strlen(pair.key) + strlen(pair.value) <
			      2 * cw_buf_description(buf)->size);
	}
	return refused + (cow_checkpoint_find(buf, "bias", &entry) == -EUCLEAN);
}

Test(checkpoint, a_damaged_note_is_an_error_and_never_a_stray_address)
{
	cow_buf *originals[] = { model(), iota(SHAPE(4, 5)) };

	for (int i = 0; i < 2; i++) {
		const struct cw_description *note = cw_buf_description(originals[i]);
		cow_buf **victim = slot();
		unsigned char bytes[512];
		int refused = 0;

		cr_assert_leq(note->size, sizeof(bytes));
		OK(cow_clone(originals[i], victim));
		for (int round = 0; round < 20000; round++) {
			memcpy(bytes, note->bytes, note->size);
			bytes[draw(note->size)] = draw(256);
			OK(cw_buf_describe(*victim, bytes,
					   draw(4) ? note->size : 1 + (size_t)draw(note->size),
					   NULL, 0));
			refused += read_everything(*victim);
		}
		cr_assert_gt(refused, 1000);
	}
}
