/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reading a process's pages from /proc. Its smaps lists the mappings of the region's file, with
 * sums for each. Those cannot simply be added up: a member maps the whole file once, and a buffer
 * again for each cow_map(). So its pagemap is read too, which tells for each address whether a page
 * is there, and whether that is the file's or a private copy.
 */
#include "regions/pages.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "regions/inspection.h"

/* Bits of an entry of pagemap. */
#define ENTRY_EXCLUSIVE (UINT64_C(1) << 56)
#define ENTRY_FILE (UINT64_C(1) << 61)
#define ENTRY_SWAPPED (UINT64_C(1) << 62)
#define ENTRY_PRESENT (UINT64_C(1) << 63)

/* A line of maps, which also starts each mapping's part of smaps. */
struct mapping {
	uint64_t start, size, offset, device, inode;
	bool is_private;
};

static bool parse_mapping(char *line, struct mapping *out)
{
	unsigned major;

	if (line[strspn(line, "0123456789abcdef")] != '-')
		return false;
	out->start = strtoull(line, &line, 16);
	out->size = strtoull(line + 1, &line, 16) - out->start;
	if (strlen(line) < strlen(" rwxp "))
		return false;
	out->is_private = line[4] == 'p';
	out->offset = strtoull(line + 5, &line, 16);
	major = strtoul(line, &line, 16);
	out->device = makedev(major, strtoul(line + 1, &line, 16));
	out->inode = strtoull(line, NULL, 10);
	return true;
}

/* How maps names the region's file. On btrfs and overlayfs, fstat() gives another device. */
static bool identify(cow_region *region, struct mapping *out)
{
	void *probe = mmap(NULL, PAGE, PROT_NONE, MAP_SHARED, cow_region_fd(region), 0);
	FILE *maps = fopen("/proc/self/maps", "re");
	bool found = false;
	char *line = NULL;
	size_t room = 0;

	while (maps && !found && getline(&line, &room, maps) > 0)
		found = parse_mapping(line, out) && (uintptr_t)probe - out->start < out->size;
	free(line);
	if (maps)
		fclose(maps);
	if (probe != MAP_FAILED)
		munmap(probe, PAGE);
	return found;
}

static struct ranges *ranges_for(struct pages *pages, const struct mapping *mapping, uint64_t entry)
{
	if (entry & ENTRY_FILE && entry & ENTRY_PRESENT)
		return mapping->is_private ? &pages->in_private : &pages->in_shared;
	if (!(entry & ENTRY_FILE) && entry & (ENTRY_PRESENT | ENTRY_SWAPPED))
		return &pages->written;
	return NULL;
}

/* Sort the pages of @mapping that are at these offsets of the file. */
static bool scan(struct pages *pages, int pagemap, const struct mapping *mapping, uint64_t start,
		 uint64_t end)
{
	uint64_t entries[4096];

	for (uint64_t at = start / PAGE * PAGE; at < end;) {
		size_t count = MIN(COUNT(entries), howmany(end - at, PAGE));
		uint64_t page = (mapping->start + at - mapping->offset) / PAGE;

		if (pread(pagemap, entries, count * sizeof(*entries), page * sizeof(*entries)) !=
		    (ssize_t)(count * sizeof(*entries)))
			return false;
		for (size_t i = 0; i < count; i++, at += PAGE) {
			struct ranges *ranges = ranges_for(pages, mapping, entries[i]);

			if (ranges)
				ranges_add(ranges, MAX(at, start), MIN(at + PAGE, end));
			if (ranges == &pages->written && entries[i] & ENTRY_PRESENT &&
			    !(entries[i] & ENTRY_EXCLUSIVE))
				pages->inherited += PAGE;
		}
	}
	return true;
}

static bool scan_within(struct pages *pages, int pagemap, const struct mapping *mapping,
			const struct ranges *within)
{
	uint64_t start = mapping->offset, end = start + mapping->size;

	for (size_t i = ranges_seek(within, start); i < within->count && within->at[i].start < end;
	     i++)
		if (!scan(pages, pagemap, mapping, MAX(start, within->at[i].start),
			  MIN(end, within->at[i].end)))
			return false;
	return true;
}

/* In bytes, or 0 if the line has another key. */
static uint64_t field(const char *line, const char *key)
{
	return strncmp(line, key, strlen(key)) ? 0 : strtoull(line + strlen(key), NULL, 10) * 1024;
}

struct pages pages_read(cow_region *region, int pid, const struct ranges *within)
{
	struct mapping file, mapping;
	struct pages pages = { 0 };
	bool ours = false, scanned = false;
	char *line = NULL;
	size_t room = 0;
	FILE *smaps;
	int pagemap;

	if (!pid || !identify(region, &file) ||
	    !(smaps = fopen(proc_path(pid, "smaps").text, "re")))
		return pages;
	pagemap = open(proc_path(pid, "pagemap").text, O_RDONLY | O_CLOEXEC);
	pages.has_ranges = pagemap >= 0;
	while (getline(&line, &room, smaps) > 0) {
		if (parse_mapping(line, &mapping)) {
			ours = mapping.device == file.device && mapping.inode == file.inode;
			pages.has_sums |= ours;
			scanned = false;
		}
		if (!ours)
			continue;
		pages.anonymous += field(line, "Anonymous:");
		pages.proportional += field(line, "Pss:");
		pages.huge += field(line, "ShmemPmdMapped:");
		if (pages.has_ranges && !scanned && (field(line, "Rss:") || field(line, "Swap:"))) {
			pages.has_ranges = scan_within(&pages, pagemap, &mapping, within);
			scanned = true;
		}
	}
	pages.has_ranges &= pages.has_sums;
	free(line);
	fclose(smaps);
	if (pagemap >= 0)
		close(pagemap);
	return pages;
}

void pages_free(struct pages *pages)
{
	free(pages->in_shared.at);
	free(pages->in_private.at);
	free(pages->written.at);
}
