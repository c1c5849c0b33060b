/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A radix sort by a 64-bit key, and then by name.
 *
 * Each name is first rewritten so that plain byte order reads its digits as numbers, and "layer.9"
 * comes before "layer.10". Rows with equal keys then take the next 8 bytes of that text as their
 * key, and are sorted again, until they differ or the text ends.
 */
#include "output/order.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

/* Below this many, counting 256 values of each byte costs more than inserting. */
#define RADIX_LEAST 64
/* The most digits whose count one digit can stand for. */
#define SHORT_NUMBER 8

struct sorter {
	struct sort_entry *scratch;
	char *text; /* for each row a string that sorts bytewise, padded with zeros to whole keys */
	size_t *starts; /* by row */
};

/* A number becomes its count of digits and then its digits, without leading zeros. */
static char *write_sortable(char *to, const char *name)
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

static void sort_by_key(struct sort_entry *entries, size_t count, struct sort_entry *scratch)
{
	uint64_t varying = 0;

	for (size_t i = 1; count < RADIX_LEAST && i < count; i++) {
		struct sort_entry entry = entries[i];
		size_t at = i;

		for (; at && entries[at - 1].key > entry.key; at--)
			entries[at] = entries[at - 1];
		entries[at] = entry;
	}
	for (size_t i = 1; count >= RADIX_LEAST && i < count; i++)
		varying |= entries[i].key ^ entries->key;
	for (int shift = 0; varying; shift += 8, varying >>= 8) {
		size_t places[256 + 1] = { 0 };

		if (!(uint8_t)varying)
			continue;
		for (size_t i = 0; i < count; i++)
			places[(uint8_t)(entries[i].key >> shift) + 1]++;
		for (size_t byte = 1; byte < COUNT(places); byte++)
			places[byte] += places[byte - 1];
		for (size_t i = 0; i < count; i++)
			scratch[places[(uint8_t)(entries[i].key >> shift)]++] = entries[i];
		memcpy(entries, scratch, count * sizeof(*entries));
	}
}

/* By the keys, and then each run of equal ones by the 8 bytes of text from @depth on. */
static void sort_from(const struct sorter *sorter, struct sort_entry *entries, size_t count,
		      size_t depth)
{
	sort_by_key(entries, count, sorter->scratch);
	for (size_t first = 0, end; first < count; first = end) {
		for (end = first + 1; end < count && entries[end].key == entries[first].key;)
			end++;
		if (end - first == 1 || (depth && !(uint8_t)entries[first].key))
			continue;
		for (struct sort_entry *entry = entries + first; entry < entries + end; entry++) {
			memcpy(&entry->key, sorter->text + sorter->starts[entry->row] + depth,
			       sizeof(entry->key));
			entry->key = be64toh(entry->key);
		}
		sort_from(sorter, entries + first, end - first, depth + sizeof(entries->key));
	}
}

void sort_entries(struct sort_entry *entries, size_t count, const char *const *names)
{
	const size_t unit = sizeof(entries->key);
	size_t size = unit, at = unit;
	struct sorter sorter;

	for (size_t row = 0; row < count; row++)
		size += names[row] ? 2 * strlen(names[row]) + unit : 0;
	sorter = (struct sorter){ or_die(calloc(count + 1, sizeof(*entries))),
				  or_die(calloc(size, 1)),
				  or_die(calloc(count + 1, sizeof(size_t))) };
	/* Rows without a name share the first string. */
	memset(sorter.text, UINT8_MAX, unit - 1);
	for (size_t row = 0; row < count; row++) {
		if (!names[row])
			continue;
		sorter.starts[row] = at;
		at = roundup(
			(size_t)(write_sortable(sorter.text + at, names[row]) + 1 - sorter.text),
			unit);
	}
	sort_from(&sorter, entries, count, 0);
	free(sorter.scratch);
	free(sorter.text);
	free(sorter.starts);
}
