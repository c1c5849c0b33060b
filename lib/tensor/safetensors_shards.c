/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Saving shards and their index as one step.
 *
 * Only one rename can be atomic, that of the index, and the old index names the very files that the
 * new shards replace. So once all are whole, the new shards get a second, interim name each, and an
 * index of those takes the old one's place. Then nothing names the old shards, and they are
 * replaced; then the final index; and the interim names go. At each point the index in place has a
 * whole checkpoint. A lock file keeps two saves from taking these steps at once.
 */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <unistd.h>

#include "os/memory.h"
#include "os/timeout.h"
#include "os/wait.h"
#include "tensor/safetensors.h"

/* As Hugging Face's libraries choose. */
#define DEFAULT_SHARD_SIZE 5000000000

/* Followed by the stem. */
#define LOCK_NAME ".cowshm-lock-"
#define ENDING ".safetensors"
/* An interim name has this and 16 random digits before its ending. */
#define MARK ".saving-"
#define TAG_SIZE (sizeof(MARK) + 16)

struct shard {
	struct cw_contents contents;
	struct cw_output output;
};

struct saving {
	const char *path; /* of the index */
	int stem_length;
	struct shard *shards;
	size_t count;
	uint64_t total;
	int folder; /* -1 if it cannot be read */
	char tag[TAG_SIZE];
};

/* The shard after @previous: as many whole tensors as fit @limit, and at least one. */
static struct cw_contents next_shard(const struct cw_contents *all, struct cw_contents previous,
				     uint64_t limit)
{
	struct cw_contents shard = { all->buf, previous.entries + previous.count };
	uint64_t size = 0;

	for (; shard.entries + shard.count < all->entries + all->count; shard.count++) {
		size += cw_layout_bytes(&shard.entries[shard.count].layout);
		if (size > limit && shard.count)
			break;
	}
	return shard;
}

/* model.safetensors.index.json has shards such as model-00001-of-00003.safetensors. */
static int stem_length(const char *index)
{
	static const char *const endings[] = { ".safetensors.index.json", ".index.json", ".json" };
	size_t i = 0;

	while (i + 1 < CW_COUNT(endings) && !cw_ends_with(index, endings[i]))
		i++;
	return strlen(index) - strlen(endings[i]);
}

/* With room to be too long for the kernel, which then says so. */
struct path {
	char text[PATH_MAX + 128];
};

static struct path shard_path(const struct saving *saving, size_t index, const char *tag)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%.*s-%05zu-of-%05zu%s" ENDING, saving->stem_length,
		 saving->path, index + 1, saving->count, tag);
	return path;
}

static struct path beside(const struct saving *saving, const char *name)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%.*s%s", cw_folder_length(saving->path),
		 saving->path, name);
	return path;
}

static int write_shard(struct cw_output *output, const char *path, const struct cw_contents *shard,
		       struct cw_job *job)
{
	int error = cw_output_open(path, output)		     ?:
			    cw_safetensors_write(output, shard, job) ?:
								       cw_output_finish(output);

	return error ? cw_explain(error, "shard %s", basename(path)) : 0;
}

static int write_index(struct cw_output *output, const struct saving *saving, const char *tag)
{
	json_t *weight_map = json_object(), *index;
	char *text = NULL;
	int error = 0;

	for (size_t i = 0; i < saving->count; i++) {
		const struct cw_contents *shard = &saving->shards[i].contents;
		struct path path = shard_path(saving, i, tag);

		for (size_t j = 0; j < shard->count && !error; j++)
			error = cw_json_set(weight_map, shard->entries[j].name,
					    cw_json_string(basename(path.text)));
	}
	index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", (json_int_t)saving->total,
			  "weight_map", weight_map);
	if (!error)
		error = cw_json_text(index, JSON_INDENT(2), &text);
	if (!error)
		error = cw_output_write(output, text, strlen(text)) ?:
				cw_output_write(output, "\n", 1);
	free(text);
	json_decref(index);
	return error ?: cw_output_finish(output);
}

/* So that a power cut keeps the order of the steps. Not every file system can. */
static void sync_folder(const struct saving *saving)
{
	if (saving->folder >= 0)
		fsync(saving->folder);
}

static int give_interim_name(const struct saving *saving, size_t index)
{
	const struct shard *shard = &saving->shards[index];
	struct path path = shard_path(saving, index, saving->tag);
	struct cw_output copy;
	struct stat status;
	int error;

	if (shard->output.named && !link(shard->output.temporary, path.text))
		return 0;
	/* There are no hard links here, or the shard is a symbolic link to another file system. */
	error = write_shard(&copy, path.text, &shard->contents, &(struct cw_job){ 0 });
	if (!error && shard->output.named && !stat(shard->output.temporary, &status))
		chmod(copy.temporary, status.st_mode & 0777);
	if (!error)
		error = cw_output_commit(&copy);
	cw_output_close(&copy);
	return error;
}

static int commit_interim(struct saving *saving)
{
	struct cw_output index;
	uint64_t unique;
	int error;

	if (getrandom(&unique, sizeof(unique), 0) < 0)
		return cw_fail_errno("cannot name a temporary file");
	snprintf(saving->tag, sizeof(saving->tag), MARK "%016" PRIx64, unique);
	error = cw_output_open(saving->path, &index) ?: write_index(&index, saving, saving->tag);
	for (size_t i = 0; i < saving->count && !error; i++)
		error = give_interim_name(saving, i);
	sync_folder(saving);
	if (!error)
		error = cw_output_commit(&index);
	cw_output_close(&index);
	for (size_t i = 0; i < saving->count && error; i++)
		unlink(shard_path(saving, i, saving->tag).text);
	return error;
}

static int commit_final(const struct saving *saving, struct cw_output *index)
{
	int error = 0;

	sync_folder(saving);
	for (size_t i = 0; i < saving->count && !error; i++)
		error = cw_output_commit(&saving->shards[i].output);
	sync_folder(saving);
	return error ?: cw_output_commit(index);
}

/* Those of this save, and those that a killed one left. */
static void remove_interim_names(const struct saving *saving)
{
	int start = cw_folder_length(saving->path), length = saving->stem_length - start;
	DIR *folder = opendir(beside(saving, ".").text);
	struct cw_shard_name name;

	sync_folder(saving);
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		if (cw_parse_shard_name(entry->d_name, &name) && name.stem_length == length &&
		    !strncmp(entry->d_name, saving->path + start, length) &&
		    !strncmp(name.rest, MARK, strlen(MARK)) &&
		    strlen(name.rest) == TAG_SIZE - 1 + strlen(ENDING) &&
		    cw_ends_with(name.rest, ENDING))
			unlinkat(dirfd(folder), entry->d_name, 0);
	}
	if (folder)
		closedir(folder);
}

/* Whether an index is in place that may name a file which is about to be replaced. */
static bool replaces_shards(const struct saving *saving, const struct cw_output *index)
{
	if (!index->path || access(index->path, F_OK))
		return false;
	for (size_t i = 0; i < saving->count; i++) {
		if (!access(shard_path(saving, i, "").text, F_OK))
			return true;
	}
	return false;
}

/* Gives the descriptor. The holder removes the file, so one that is locked may be gone. */
static int try_lock(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
	struct stat held, named;

	/* Another user's. Only NFS needs it open for writing. */
	if (fd < 0 && errno == EACCES && (fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW)) < 0)
		errno = EACCES;
	if (fd < 0)
		return cw_fail_errno("cannot create %s", path);
	/* With any other error, this file system has no locks. */
	if (flock(fd, LOCK_EX | LOCK_NB) ?
		    errno != EWOULDBLOCK :
		    !fstat(fd, &held) && !stat(path, &named) && held.st_ino == named.st_ino)
		return fd;
	close(fd);
	return -EWOULDBLOCK;
}

/* The holder may be stopped, so both the timeout and the progress function can end the wait. */
static int lock(const char *path, struct cw_job *job)
{
	uint64_t deadline = cw_timeout_for_member();
	int fd, error;

	while ((fd = try_lock(path)) == -EWOULDBLOCK) {
		if (cw_os_now_ns() >= deadline)
			return cw_fail(ETIMEDOUT, "another process is saving it, and holds %s",
				       path);
		if ((error = cw_job_advance(job, 0)))
			return error;
		cw_os_pause(2 * CW_MS);
	}
	return fd;
}

/* The folder takes no new file. With an empty index, a kill leaves an error and not a mixture. */
static int overwrite_in_place(const struct saving *saving, struct cw_output *index)
{
	if (replaces_shards(saving, index) && truncate(index->path, 0))
		return cw_fail_errno("cannot replace it");
	return commit_final(saving, index);
}

static int commit(struct saving *saving, struct cw_output *index, struct cw_job *job)
{
	int start = cw_folder_length(saving->path), locked, error;
	struct path lock_path;

	snprintf(lock_path.text, sizeof(lock_path.text), "%.*s" LOCK_NAME "%.*s", start,
		 saving->path, saving->stem_length - start, saving->path + start);
	locked = lock(lock_path.text, job);
	if (locked < 0)
		return cw_folder_forbids(-locked) ? overwrite_in_place(saving, index) : locked;
	error = replaces_shards(saving, index) ? commit_interim(saving) : 0;
	if (!error && (error = commit_final(saving, index)) && *saving->tag)
		cw_set_error("it is saved, but its shards keep interim names: %s",
			     cow_last_error());
	if (!error)
		remove_interim_names(saving);
	unlink(lock_path.text);
	/* A child that was forked meanwhile has the descriptor too. */
	flock(locked, LOCK_UN);
	close(locked);
	return error;
}

int cw_safetensors_save_shards(struct cw_output *output, const char *path,
			       const struct cw_contents *contents, struct cw_job *job)
{
	uint64_t limit = job->options.shard_size ? job->options.shard_size : DEFAULT_SHARD_SIZE;
	struct cw_contents start = { contents->buf, contents->entries }, shard = start;
	struct saving saving = { path, stem_length(path), .total = job->total };
	size_t opened = 0;
	int error = 0;

	while ((shard = next_shard(contents, shard, limit)).count)
		saving.count++;
	if (!saving.count)
		return cw_fail(ENOTSUP, "there are no tensors to put in shards");
	saving.shards = cw_os_calloc(saving.count, sizeof(*saving.shards));
	if (!saving.shards)
		return -ENOMEM;
	for (shard = start; opened < saving.count && !error; opened++) {
		saving.shards[opened].contents = shard = next_shard(contents, shard, limit);
		error = write_shard(&saving.shards[opened].output,
				    shard_path(&saving, opened, "").text, &shard, job);
	}
	saving.folder = open(beside(&saving, ".").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (!error)
		error = write_index(output, &saving, "") ?: commit(&saving, output, job);
	if (saving.folder >= 0)
		close(saving.folder);
	for (size_t i = 0; i < opened; i++)
		cw_output_close(&saving.shards[i].output);
	free(saving.shards);
	return error;
}
