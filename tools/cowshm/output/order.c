/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "output/order.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* Below this many, counting 256 values of each byte costs more than inserting. */
#define RADIX_LEAST 64
/* The most digits whose count one digit can stand for. */
#define SHORT_NUMBER 8

struct sorter {
	struct rank *scratch;
	char *text; /* for each row a string that sorts bytewise, padded with zeros to whole keys */
	size_t *starts; /* by row */
};

/* A number becomes its count of digits and then its digits, without leading zeros. */
static char *spell(char *to, const char *name)
{
	while (*name) {
		size_t digits = 0;

		if (*name < '0' || *name > '9') {
			*to++ = *name++;
			continue;
		}
		while (*name == '0')
			name++;
		while (name[digits] >= '0' && name[digits] <= '9')
			digits++;
		*to++ = '0' + MIN(digits, SHORT_NUMBER + 1);
		if (digits > SHORT_NUMBER)
			*to++ = MIN(digits, INT8_MAX);
		while (digits--)
			*to++ = *name++;
	}
	return to;
}

static void sort_by_key(struct rank *ranks, size_t count, struct rank *scratch)
{
	uint64_t varying = 0;

	for (size_t i = 1; count < RADIX_LEAST && i < count; i++) {
		struct rank rank = ranks[i];
		size_t at = i;

		for (; at && ranks[at - 1].key > rank.key; at--)
			ranks[at] = ranks[at - 1];
		ranks[at] = rank;
	}
	for (size_t i = 1; count >= RADIX_LEAST && i < count; i++)
		varying |= ranks[i].key ^ ranks->key;
	for (int shift = 0; varying; shift += 8, varying >>= 8) {
		size_t places[256 + 1] = { 0 };

		if (!(uint8_t)varying)
			continue;
		for (size_t i = 0; i < count; i++)
			places[(uint8_t)(ranks[i].key >> shift) + 1]++;
		for (size_t byte = 1; byte < COUNT(places); byte++)
			places[byte] += places[byte - 1];
		for (size_t i = 0; i < count; i++)
			scratch[places[(uint8_t)(ranks[i].key >> shift)]++] = ranks[i];
		memcpy(ranks, scratch, count * sizeof(*ranks));
	}
}

/* By the keys, and then each run of equal ones by the 8 bytes of text from @depth on. */
static void sort_from(const struct sorter *sorter, struct rank *ranks, size_t count, size_t depth)
{
	sort_by_key(ranks, count, sorter->scratch);
	for (size_t first = 0, end; first < count; first = end) {
		for (end = first + 1; end < count && ranks[end].key == ranks[first].key;)
			end++;
		if (end - first == 1 || (depth && !(uint8_t)ranks[first].key))
			continue;
		for (struct rank *rank = ranks + first; rank < ranks + end; rank++) {
			memcpy(&rank->key, sorter->text + sorter->starts[rank->row] + depth,
			       sizeof(rank->key));
			rank->key = be64toh(rank->key);
		}
		sort_from(sorter, ranks + first, end - first, depth + sizeof(ranks->key));
	}
}

void sort_ranks(struct rank *ranks, size_t count, const char *const *names)
{
	const size_t unit = sizeof(ranks->key);
	size_t size = unit, at = unit;
	struct sorter sorter;

	for (size_t row = 0; row < count; row++)
		size += names[row] ? 2 * strlen(names[row]) + unit : 0;
	sorter = (struct sorter){ need(calloc(count + 1, sizeof(*ranks))), need(calloc(size, 1)),
				  need(calloc(count + 1, sizeof(size_t))) };
	/* Rows without a name share the first string. */
	memset(sorter.text, UINT8_MAX, unit - 1);
	for (size_t row = 0; row < count; row++) {
		if (!names[row])
			continue;
		sorter.starts[row] = at;
		at = roundup((size_t)(spell(sorter.text + at, names[row]) + 1 - sorter.text), unit);
	}
	sort_from(&sorter, ranks, count, 0);
	free(sorter.scratch);
	free(sorter.text);
	free(sorter.starts);
}
