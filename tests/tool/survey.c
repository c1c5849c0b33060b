/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The calls behind the tool's reports, on regions that are calm, stalled, busy and damaged. */
#include <criterion/criterion.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffer/buffer.h"
#include "support/support.h"

TestSuite(survey, .timeout = 60);
TestSuite(peek, .timeout = 60);

static cow_region *inspector_of(cow_region *region)
{
	cow_region *inspector;

	OK(cow_region_open_fd(cow_region_fd(region), COW_INSPECT, &inspector));
	return inspector;
}

static cow_survey *survey_of(cow_region *region)
{
	cow_region *inspector = inspector_of(region);
	cow_survey *survey;

	OK(cow_survey_take(inspector, &survey));
	cow_region_close(inspector);
	return survey;
}

static const struct cow_object *of_size(const cow_survey *survey, size_t size)
{
	const struct cow_object *object;

	for (size_t i = 0; (object = cow_survey_object(survey, i)) && object->size != size;)
		i++;
	CHECK(object);
	return object;
}

/* "dense", "slice" of it, and "layered" with pages 3 and 50 of another changed. */
static cow_buf *publish_three(cow_region *region)
{
	cow_buf *dense = t_buffer(region, MIB, 0, 1), *mapped = t_buffer(region, 4 * MIB, 0, 2);
	char *data = t_map(mapped);
	cow_buf *slice;

	OK(cow_publish(dense, "dense"));
	OK(cow_slice(dense, 1000, 5000, &slice));
	OK(cow_publish(slice, "slice"));
	OK(cow_publish(mapped, "layered"));
	data[3 * CW_PAGE] ^= 1;
	data[50 * CW_PAGE + 9] ^= 1;
	OK(cow_publish(mapped, "layered"));
	cow_release(slice);
	cow_release(dense);
	return mapped;
}

static int add_change(size_t offset, size_t size, void *sum)
{
	*(size_t *)sum += offset + size;
	return 0;
}

static int add_extent(const struct cow_extent *extent, void *sums)
{
	((size_t *)sums)[extent->use] += extent->size;
	return 0;
}

/* Follow every pointer of a survey, and read every name. It gives the holders that it saw. */
static size_t walk(cow_region *inspector)
{
	size_t seen = 0, sums[COW_EXTENT_RECORDS + 1] = { 0 };
	const struct cow_binding *binding;
	const struct cow_object *object;
	const struct cow_holder *holder;
	struct cow_summary summary;
	cow_survey *survey;
	char bytes[5000];

	OK(cow_survey_take(inspector, &survey));
	for (size_t i = 0; (object = cow_survey_object(survey, i)); i++) {
		for (size_t j = 0; (holder = cow_survey_holder(survey, object, j)); j++, seen++) {
			CHECK(!holder->member || strlen(holder->member->command) < 32);
			CHECK(!holder->name || strlen(holder->name) <= COW_NAME_MAX);
			CHECK(!holder->object || holder->object->id);
		}
		cow_survey_describe(survey, object, NULL, &summary);
		cow_survey_changes(survey, object, add_change, sums);
	}
	for (size_t i = 0; (binding = cow_survey_binding(survey, i)); i++) {
		cow_survey_describe(survey, binding->object, binding, &summary);
		cow_peek_bytes(inspector, binding->name, &(uint64_t){ 0 }, 0, sizeof(bytes), bytes);
	}
	OK(cow_survey_extents(survey, add_extent, sums));
	cow_survey_free(survey);
	return seen;
}

Test(survey, finds_every_kind_of_holder_through_a_tensors_description)
{
	static const enum cow_holder_kind kinds[] = { COW_HOLDER_MEMBER, COW_HOLDER_NAME,
						      COW_HOLDER_TICKET, COW_HOLDER_QUEUE };
	cow_region *region = t_region(64 * MIB);
	const struct cow_object *object;
	struct cow_summary summary;
	cow_survey *survey;
	cow_ticket ticket;
	cow_queue *queue;
	cow_buf *tensor;

	OK(cow_tensor_alloc(region, COW_INT16, (int64_t[]){ 512, 1024 }, 2, COW_PINNED, &tensor));
	OK(cow_queue_open(region, "batches", 4, COW_PRODUCER, &queue));
	OK(cow_publish(tensor, "weights"));
	for (int i = 0; i < 3; i++)
		OK(cow_export(tensor, 0, &ticket));
	for (int i = 0; i < 2; i++)
		OK(cow_queue_push(queue, t_clone(tensor), 0, 0));
	survey = survey_of(region);
	object = of_size(survey, MIB);
	EQUAL(object->holders, 4);
	EQUAL(object->flags, COW_PINNED);
	for (size_t i = 0; i < 4; i++)
		EQUAL(cow_survey_holder(survey, object, i)->kind, kinds[i]);
	EQUAL(cow_survey_holder(survey, object, 0)->member->pid, getpid());
	cr_assert_str_eq(cow_survey_holder(survey, object, 1)->name, "weights");
	EQUAL(cow_survey_holder(survey, object, 2)->count, 3);
	EQUAL(cow_survey_holder(survey, object, 3)->count, 2);
	cr_assert_str_eq(cow_survey_holder(survey, object, 3)->object->name, "batches");
	OK(cow_survey_describe(survey, object, NULL, &summary));
	CHECK(summary.layout.dtype == COW_INT16 && summary.layout.shape[1] == 1024);
	EQUAL(cow_survey_totals(survey)->clones, 6);
	EQUAL(cow_survey_totals(survey)->saved, 6 * MIB);
	EQUAL(cow_survey_totals(survey)->members, 1);
	cow_survey_free(survey);
	cow_queue_close(queue);
	cow_release(tensor);
	cow_region_close(region);
}

Test(survey, leaves_out_released_buffers_and_marks_locked_ones)
{
	cow_region *region = t_region(64 * MIB);
	cow_buf *locked = t_buffer(region, 32 * KIB, 0, 1),
		*other = t_buffer(region, 36 * KIB, 0, 1);
	size_t sums[COW_EXTENT_RECORDS + 1] = { 0 };
	cow_survey *survey;
	uint32_t pin;

	cow_release(t_buffer(region, 100, 0, 1));
	OK(cw_pin(&region->core, cw_context_of(locked->proxy)->offset, CW_PAGE, &pin));
	survey = survey_of(region);
	EQUAL(cow_survey_totals(survey)->objects, 2);
	CHECK(of_size(survey, 32 * KIB)->locked && !of_size(survey, 36 * KIB)->locked);
	OK(cow_survey_extents(survey, add_extent, sums));
	EQUAL(sums[COW_EXTENT_EXCLUSIVE], roundup(32 * KIB, PAGE) + roundup(36 * KIB, PAGE));
	CHECK(sums[COW_EXTENT_SPARE] >= 100);
	cow_survey_free(survey);
	cw_drop(&region->core, pin);
	cow_release(locked);
	cow_release(other);
	t_region_done(region);
}

Test(survey, needs_an_inspector_and_survives_every_failed_allocation)
{
	cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
	cow_buf *mapped = publish_three(region);
	cow_survey *survey = NULL;
	unsigned failures = 0;

	FAILS(cow_survey_take(region, &survey), EINVAL, "COW_INSPECT");
	while (!survey) {
		int err;

		cw_testing_fail(++failures);
		err = cow_survey_take(inspector, &survey);
		cw_testing_fail(0);
		EQUAL(err, survey ? 0 : -ENOMEM);
	}
	CHECK(failures > 10);
	EQUAL(cow_survey_totals(survey)->names, 3);
	cow_survey_free(survey);
	cow_release(mapped);
	cow_region_close(inspector);
	cow_region_close(region);
}

Test(survey, works_while_a_member_is_stopped_inside_the_lock)
{
	cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
	cow_buf *mapped = publish_three(region);
	const struct cow_member *member;
	cow_survey *survey;
	pid_t child;

	IN_CHILD (child) {
		cw_testing_arm("context.born", 1, SIGSTOP);
		t_buffer(region, MIB, 0, 1);
	}
	EQUAL(waitpid(child, NULL, WUNTRACED), child);
	OK(cow_survey_take(inspector, &survey));
	member = cow_survey_member(survey, 1);
	CHECK(member->pid == child && member->has_lock && member->alive);
	EQUAL(cow_survey_totals(survey)->names, 3);
	cow_survey_free(survey);
	OK(cow_peek_bytes(inspector, "layered", &(uint64_t){ 0 }, 0, 1, &(char){ 0 }));
	t_kill(child);
	OK(cow_survey_take(inspector, &survey));
	CHECK(!cow_survey_member(survey, 1)->alive);
	cow_survey_free(survey);
	cow_release(mapped);
	cow_region_close(inspector);
	cow_region_close(region);
}

Test(survey, finds_every_name_while_a_member_is_stopped_with_a_chain_of_names_undone)
{
	for (unsigned nth = 1; nth <= 16; nth++) {
		cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
		struct cow_summary summary;
		pid_t child;

		for (char name[] = "a"; *name <= 'z'; ++*name)
			t_publish(region, name, *name, 1);
		IN_CHILD (child) {
			cw_testing_arm("name.split", nth, SIGSTOP);
			for (char name[] = "A"; *name <= 'Z'; ++*name)
				t_publish(region, name, 1, 1);
		}
		EQUAL(waitpid(child, NULL, WUNTRACED), child);
		for (char name[] = "a"; *name <= 'z'; ++*name) {
			OK(cow_peek(inspector, name, &summary, NULL, NULL));
			EQUAL(summary.size, *name);
		}
		FAILS(cow_peek(inspector, "none", &summary, NULL, NULL), ENOENT, "'none'");
		t_kill(child);
		OK(cow_region_check(region));
		cow_region_close(inspector);
		cow_region_close(region);
	}
}

Test(survey, never_crashes_on_damaged_tables_or_records)
{
	cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
	cow_buf *mapped = publish_three(region), *bundle, *tensor;
	struct cw_region *r = &region->core;
	size_t whole, different = 0;
	uint64_t seed = 1;

	OK(cow_tensor_alloc(region, COW_INT16, (int64_t[]){ 8, 1024 }, 2, 0, &tensor));
	OK(cow_bundle_create(region, "x", 1, (cow_buf *[]){ tensor, mapped }, 2, &bundle));
	OK(cow_publish(bundle, "bundle"));
	OK(cow_publish(tensor, "tensor"));
	whole = walk(inspector);
	for (int round = 0; round < 4000; round++) {
		uint32_t contexts = cw_table_top(r, CW_CONTEXTS);
		const struct cw_context *record = &r->contexts[t_random(&seed) % contexts];
		const struct {
			void *start;
			size_t size;
		} parts[] = {
			{ r->contexts, contexts * sizeof(*r->contexts) },
			{ r->holds, cw_table_top(r, CW_HOLDS) * sizeof(*r->holds) },
			{ r->members, 2 * sizeof(*r->members) },
			{ r->header->tables, sizeof(r->header->tables) },
			{ record->slab ? cw_bytes(r, record) : r->holds, 64 },
		};
		uint32_t *words[3], saved[3];

		for (int i = 0; i < 3; i++) {
			size_t part = t_random(&seed) % CW_COUNT(parts);
			uint64_t noise = t_random(&seed);

			words[i] = (uint32_t *)parts[part].start +
				   t_random(&seed) % (parts[part].size / 4);
			saved[i] = *words[i];
			*words[i] = noise % 3 == 0 ? (noise >> 8) % contexts :
				    noise % 3 == 1 ? saved[i] ^ 1U << (noise >> 8) % 32 :
						     noise >> 32;
		}
		different += walk(inspector) != whole;
		for (int i = 3; i--;)
			*words[i] = saved[i];
	}
	CHECK(different > 400);
	cow_release(bundle);
	cow_release(tensor);
	cow_release(mapped);
	cow_region_close(inspector);
	cow_region_close(region);
}

Test(peek, reads_buffers_slices_and_snapshots_as_a_holder_does)
{
	static const char *const names[] = { "dense", "slice", "layered" };
	cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
	cow_buf *mapped = publish_three(region);
	char *bytes = malloc(4 * MIB);
	uint64_t seed = 1, stamp = 0;

	for (size_t i = 0; i < CW_COUNT(names); i++) {
		cow_buf *held = t_lookup(region, names[i]);

		stamp = 0;
		for (int round = 0; round < 40; round++) {
			size_t offset = round ? t_random(&seed) % cow_size(held) : 0;
			size_t size = (cow_size(held) - offset) >> (round % 8);

			OK(cow_peek_bytes(inspector, names[i], &stamp, offset, size, bytes));
			OK(memcmp(bytes, (const char *)cow_data(held) + offset, size));
		}
		FAILS(cow_peek_bytes(inspector, names[i], &stamp, cow_size(held), 1, bytes), ERANGE,
		      names[i]);
		cow_release(held);
	}
	OK(cow_publish(mapped, "layered"));
	FAILS(cow_peek_bytes(inspector, "layered", &stamp, 0, 1, bytes), ESTALE, "changed");
	FAILS(cow_peek_bytes(inspector, "none", &(uint64_t){ 0 }, 0, 1, bytes), ENOENT, "none");
	free(bytes);
	cow_release(mapped);
	cow_region_close(inspector);
	cow_region_close(region);
}

/* Every word of a publication is the same, and memory is reused and punched at once. */
static void republish(cow_region *region, int *started)
{
	OK(cow_region_set(region, COW_SET_WARM_BYTES, 0));
	for (uint64_t round = 1;; round++) {
		cow_buf *buf;
		uint64_t *words;

		OK(cow_tensor_alloc(region, COW_INT64, (int64_t[]){ 8192 }, 1, 0, &buf));
		words = (uint64_t *)t_mutable(buf);
		for (size_t i = 0; i < 8192; i++)
			words[i] = round;
		OK(cow_publish(buf, "moving"));
		cow_release(buf);
		if (round == 1)
			t_post(started);
		if (round % 64 == 0) {
			OK(cow_unpublish(region, "moving"));
			OK(cow_region_trim(region));
		}
	}
}

Test(peek, gives_one_publication_or_an_error_while_the_name_keeps_changing)
{
	cow_region *region = t_region(64 * MIB), *inspector = inspector_of(region);
	int *started = t_shared(sizeof(*started)), good = 0, stale = 0;
	static uint64_t words[8192];
	pid_t child;

	IN_CHILD (child)
		republish(region, started);
	t_await(started, 1);
	for (int round = 0; good < 2000 || stale < 20; round++) {
		uint64_t stamp = 0;
		int err = cow_peek_bytes(inspector, "moving", &stamp, 0, 4096, words);

		if (!err)
			err = cow_peek_bytes(inspector, "moving", &stamp, 4096,
					     sizeof(words) - 4096, words + 512);
		CHECK(!err || err == -ESTALE || err == -ENOENT);
		CHECK(err || (words[0] && !memcmp(words, words + 1, sizeof(words) - 8)));
		good += !err;
		stale += err == -ESTALE;
		if (round % 16 == 0)
			walk(inspector);
	}
	t_kill(child);
	OK(cow_region_check(region));
	cow_region_close(inspector);
	cow_region_close(region);
}
