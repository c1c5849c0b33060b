/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm diff: compare two tensors or two checkpoints within a tolerance. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "regions/changes.h"

enum {
	SAME,
	DIFFERENT,
	TROUBLE
};

struct diff {
	double tolerance;
	unsigned flags;
	char **operands;
	cow_region *scratch; /* for files */
	cow_buf *sides[2];
	struct changes changes;
	json_t *findings; /* with --json */
	size_t tensors, differing;
};

static int load_file(struct diff *diff, const char *path, cow_buf **out)
{
	struct progress progress;
	struct cow_file_options options = progress_start(&progress, "loading");
	int error = diff->scratch ? 0 : open_scratch_region("diff", &diff->scratch);

	if (!error)
		error = cow_file_load(diff->scratch, path, &options, out);
	progress_end(&progress);
	return status_of(error);
}

/* A file's name, a region's and a name in it may all have colons. What exists decides. */
static int open_side(struct diff *diff, const char *operand, cow_buf **out)
{
	const char *colon = strchr(operand, ':'), *tensor;
	cow_region *region = NULL;
	int error = -ENOENT, status;

	if (!colon || !access(operand, F_OK))
		return load_file(diff, operand, out);
	for (; colon && error == -ENOENT; colon = error ? strchr(colon + 1, ':') : colon) {
		char *name = or_die(strndup(operand, colon - operand));

		error = cow_region_open(name, 0, COW_EXISTING, &region);
		free(name);
	}
	if (error)
		return complain("%s is neither a file nor REGION:NAME: %s", operand,
				cow_last_error());
	status = status_of(lookup_path(region, colon + 1, &tensor, out));
	cow_region_close(region);
	return status;
}

static json_t *json_worst(const struct cow_comparison *result)
{
	json_t *list = json_array();

	for (int i = 0; i < result->nworst; i++) {
		const struct cow_mismatch *pair = &result->worst[i];
		int64_t index[COW_MAX_DIMS];
		uint64_t rest = pair->index;

		for (int axis = result->ndim - 1; axis >= 0; axis--) {
			index[axis] = rest % result->shape[axis];
			rest /= result->shape[axis];
		}
		json_array_append_new(list,
				      or_die(json_pack("{s:o, s:o, s:o, s:o}", "index",
						       json_shape(index, result->ndim), "a",
						       json_value(result->dtype, pair->a), "b",
						       json_value(result->dtype, pair->b), "error",
						       json_double(pair->error))));
	}
	return list;
}

/* One difference: as the lines of @text, or as @details, which it takes. @name may be NULL. */
static void found(struct diff *diff, const char *name, const char *kind, char *text,
		  json_t *details)
{
	if (diff->findings) {
		json_t *finding =
			or_die(json_pack("{s:o, s:s}", "tensor",
					 name ? json_text(name) : json_null(), "kind", kind));

		json_object_update(finding, or_die(details));
		json_array_append_new(diff->findings, finding);
	} else {
		say("%s%s%s", name ? name : "", name ? ": " : "", strsep(&text, "\n"));
		while (text)
			say("%s", strsep(&text, "\n"));
	}
	json_decref(details);
}

static void found_missing(struct diff *diff, const char *name, int present)
{
	char *text;

	text = or_die(asprintf(&text, "only in %s", diff->operands[present]) < 0 ? NULL : text);
	found(diff, name, "missing", text, json_pack("{s:s}", "only_in", present ? "b" : "a"));
	free(text);
	diff->tensors++;
	diff->differing++;
}

static int differing_level(const cow_buf *a, const cow_buf *b)
{
	for (int i = 0;; i++) {
		struct cow_level x, y;
		bool in_a = !cow_ragged_level(a, i, &x), in_b = !cow_ragged_level(b, i, &y);

		if (!in_a && !in_b)
			return -1;
		if (!in_a || !in_b || x.sequences != y.sequences ||
		    memcmp(x.offsets, y.offsets, (x.sequences + 1) * sizeof(*x.offsets)) != 0)
			return i;
	}
}

static int compare(struct diff *diff, const char *name, const struct cow_layout *x,
		   const struct cow_layout *y)
{
	int level = differing_level(diff->sides[0], diff->sides[1]);
	bool same_shape = !strcmp(shape_text(x).text, shape_text(y).text);
	struct cow_comparison result = { 0 };
	char text[4096];

	if (x->dtype != y->dtype) {
		const char *a = cow_dtype_name(x->dtype), *b = cow_dtype_name(y->dtype);

		snprintf(text, sizeof(text), "dtype %s against %s", a, b);
		found(diff, name, "dtype", text, json_pack("{s:s, s:s}", "a", a, "b", b));
	}
	if (!same_shape) {
		snprintf(text, sizeof(text), "shape %s against %s", shape_text(x).text,
			 shape_text(y).text);
		found(diff, name, "shape", text,
		      json_pack("{s:o, s:o}", "a", json_shape(x->shape, x->ndim), "b",
				json_shape(y->shape, y->ndim)));
	}
	if (level >= 0) {
		snprintf(text, sizeof(text), "ragged offsets differ at level %d", level);
		found(diff, name, "offsets", text, json_pack("{s:i}", "level", level));
	}
	if (x->dtype == y->dtype && same_shape &&
	    status_of(
		    compare_versions(&diff->changes, x, y, diff->tolerance, diff->flags, &result)))
		return STATUS_FAILED;
	if (result.failures) {
		cow_comparison_format(&result, text, sizeof(text));
		found(diff, name, "values", text,
		      json_pack("{s:I, s:I, s:o}", "count", (json_int_t)result.count, "failures",
				(json_int_t)result.failures, "worst", json_worst(&result)));
	}
	diff->tensors++;
	diff->differing += x->dtype != y->dtype || !same_shape || level >= 0 || result.failures;
	return STATUS_OK;
}

/* Go through one side's tensors. Those that both have are compared on the way through the first. */
static int compare_checkpoints(struct diff *diff, int side)
{
	for (size_t i = 0; i < cow_checkpoint_count(diff->sides[side]); i++) {
		struct cow_entry own, other;
		int error;

		if (status_of(cow_checkpoint_entry(diff->sides[side], i, &own)))
			return STATUS_FAILED;
		error = cow_checkpoint_find(diff->sides[!side], own.name, &other);
		if (error == -ENOENT)
			found_missing(diff, own.name, side);
		else if (status_of(error) ||
			 (!side && compare(diff, own.name, &own.layout, &other.layout)))
			return STATUS_FAILED;
	}
	return STATUS_OK;
}

static int only_tensor(const struct diff *diff, int side, struct cow_entry *out)
{
	const cow_buf *buf = diff->sides[side];
	int64_t size = cow_size(buf);

	if (cow_kind_of(buf) == COW_KIND_BYTES)
		return status_of(cow_layout_init(&out->layout, COW_UINT8, &size, 1));
	if (cow_checkpoint_count(buf) == 1)
		return status_of(cow_checkpoint_entry(buf, 0, out));
	if (cow_kind_of(buf) == COW_KIND_CHECKPOINT)
		return complain("%s is a checkpoint of %zu tensors, and %s is none",
				diff->operands[side], cow_checkpoint_count(buf),
				diff->operands[!side]);
	if (cow_tensor_layout(buf, &out->layout))
		return complain("%s: %s", diff->operands[side], cow_last_error());
	return STATUS_OK;
}

static int compare_sides(struct diff *diff)
{
	struct cow_entry a = { 0 }, b = { 0 };

	diff->changes = (struct changes){ diff->sides[0], diff->sides[1] };
	if (cow_kind_of(diff->sides[0]) == COW_KIND_CHECKPOINT &&
	    cow_kind_of(diff->sides[1]) == COW_KIND_CHECKPOINT)
		return compare_checkpoints(diff, 0) || compare_checkpoints(diff, 1);
	return only_tensor(diff, 0, &a) || only_tensor(diff, 1, &b) ||
	       compare(diff, NULL, &a.layout, &b.layout);
}

static int run(int argc, char **argv)
{
	struct diff diff = { 0 };
	bool json = false, trouble;
	int option;

	while ((option = next_option(argc, argv)) != -1) {
		if (option == 't')
			diff.tolerance = parse_number("--tol", optarg);
		else if (option == 'n')
			diff.flags = COW_NAN_EQUAL;
		else
			json = true;
	}
	diff.operands = operands(argc, argv, 2, 2);
	diff.findings = json ? or_die(json_array()) : NULL;
	trouble = open_side(&diff, diff.operands[0], &diff.sides[0]) ||
		  open_side(&diff, diff.operands[1], &diff.sides[1]) || compare_sides(&diff);
	if (!trouble && json)
		print_json(json_pack("{s:b, s:o, s:I, s:I, s:O}", "equal", !diff.differing,
				     "tolerance", json_double(diff.tolerance), "tensors",
				     (json_int_t)diff.tensors, "differing",
				     (json_int_t)diff.differing, "differences", diff.findings));
	else if (!trouble && diff.differing && diff.tensors > 1)
		say("%zu of %zu tensors differ", diff.differing, diff.tensors);
	json_decref(diff.findings);
	free(diff.changes.ranges.at);
	cow_release(diff.sides[0]);
	cow_release(diff.sides[1]);
	cow_region_close(diff.scratch);
	if (trouble)
		return TROUBLE;
	return diff.differing ? DIFFERENT : SAME;
}

const struct command diff_command = {
	.name = "diff",
	.usage = "A B [--tol T] [--equal-nan] [--json]",
	.summary = "Compare two tensors or two checkpoints",
	.help = "A and B are files, REGION:NAME or REGION:NAME/TENSOR. It lists missing tensors, "
		"other\n"
		"shapes and dtypes, and the worst pairs of elements. Metadata is not compared.\n\n"
		"      --tol T      a pair passes if |a - b| <= T * (max(|a|, |b|) + 1); by "
		"default 0\n"
		"      --equal-nan  let NaN pass against NaN; pages that two versions share are "
		"then not read\n"
		"      --json       print JSON\n\n"
		"Exit status: 0 if they agree, 1 if they differ, 2 on trouble.\n\n"
		"Examples:\n"
		"  cowshm diff model.safetensors /dev/shm/models:gpt2\n"
		"  cowshm diff want.npy train:step/logits --tol 1e-5\n",
	.options = (const struct option[]){ { "tol", required_argument, NULL, 't' },
					    { "equal-nan", no_argument, NULL, 'n' },
					    { "json", no_argument, NULL, 'j' },
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
