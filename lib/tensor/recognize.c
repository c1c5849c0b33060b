/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Telling a file's format by its first bytes, and what to do about one that cannot be loaded. */
#include <string.h>

#include "os/error.h"
#include "tensor/gguf.h"
#include "tensor/npy.h"

/* What people take for a file of tensors. */
static const struct {
	const char *start, *advice;
} others[] = {
	{ "\x80", "a pickle, which could run code: convert it to safetensors" },
	{ "version https://git-lfs", "a Git LFS pointer: fetch the real file with git lfs pull" },
	{ "/annex/objects/", "a git-annex pointer: fetch the real file with git annex get" },
	{ "<", "an HTML or XML page, as from a failed download: fetch the raw file again" },
	{ "lmgg", "a GGML file, from before GGUF: convert it" },
	{ "tjgg", "a GGML file, from before GGUF: convert it" },
	{ "\x89HDF", "an HDF5 file: convert it to safetensors" },
	{ "\x1f\x8b", "compressed with gzip: unpack it first" },
	{ "\xff\xfe", "UTF-16 text: save an index as UTF-8" },
	{ "\xfe\xff", "UTF-16 text: save an index as UTF-8" },
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

int cw_recognize(const struct cw_input *input, enum cw_file_format *out)
{
	char start[256] = "";
	size_t size = MIN((size_t)input->status.st_size, sizeof(start) - 1);
	const char *text = start;
	uint64_t length;
	int error = cw_input_read(input, 0, start, size);

	if (error)
		return error;
	if (!size)
		return cw_fail(EBADMSG, "it is empty");
	memcpy(&length, start, sizeof(length));
	text += strspn(text, "\xef\xbb\xbf \t\r\n");
	/* A header's length can look like anything, but only it has four zero bytes on top. */
	if (starts_with(start, CW_NPY_MAGIC))
		*out = CW_FILE_NPY;
	else if (starts_with(start, CW_GGUF_MAGIC))
		*out = CW_FILE_GGUF;
	else if (size >= sizeof(length) && length <= UINT32_MAX &&
		 (size == sizeof(length) || (start[8] && strchr("{ \t\r\n", start[8]))))
		*out = CW_FILE_SAFETENSORS;
	else if (starts_with(start, "PK\3\4") || starts_with(start, "PK\5\6"))
		*out = CW_FILE_NPZ;
	else if (*text == '{')
		*out = CW_FILE_INDEX;
	else
		*out = CW_FILE_RAW;
	if (*out != CW_FILE_RAW)
		return 0;
	for (size_t i = 0; i < CW_COUNT(others); i++) {
		if (starts_with(start, others[i].start) || starts_with(text, others[i].start))
			return cw_fail(EBADMSG, "it is %s", others[i].advice);
	}
	return cw_fail(EBADMSG,
		       "it is %sno .npy file, .npz, safetensors, GGUF or JSON index of shards",
		       size < sizeof(length) ? "truncated, or " : "");
}
