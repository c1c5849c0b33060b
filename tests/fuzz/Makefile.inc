# SPDX-License-Identifier: LGPL-2.1-or-later
fuzz_sources = \
	tests/fuzz/files.c tests/fuzz/fuzz.h \
	tests/fuzz/region.c tests/fuzz/region.h tests/fuzz/region_seeds.c tests/fuzz/region_use.c \
	tests/fuzz/ticket.c \
	$(sample_sources)
EXTRA_DIST += tests/fuzz/words.dict

check_PROGRAMS += tests/fuzz/replay
TESTS += tests/fuzz/replay
tests_fuzz_replay_SOURCES = tests/fuzz/replay.c $(fuzz_sources)
tests_fuzz_replay_CPPFLAGS = $(test_cppflags)
tests_fuzz_replay_LDADD = $(test_libs)

# `make fuzz` runs each target for FUZZ_SECONDS, and keeps what it learns in tests/fuzz/corpus.
FUZZ_CC = clang
FUZZ_SECONDS = 600
FUZZ_TARGETS = ticket region npy npz gguf safetensors

EXTRA_PROGRAMS += tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = tests/fuzz/libfuzzer.c tests/support/support.c $(fuzz_sources) \
	$(core_sources)
tests_fuzz_fuzzer_CFLAGS = -std=gnu11 -pthread -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all
tests_fuzz_fuzzer_LDFLAGS =
tests_fuzz_fuzzer_LDADD = $(core_libs)

# The library comes first, so that only the fuzzer's own objects are left for the other compiler.
fuzz-build: libcowshm.la
	$(MAKE) $(AM_MAKEFLAGS) CC='$(FUZZ_CC)' tests/fuzz/fuzzer

fuzz: fuzz-build
	for target in $(FUZZ_TARGETS); do \
		export FUZZ_TARGET=$$target FUZZ_CORPUS=tests/fuzz/corpus/$$target; \
		$(MKDIR_P) $$FUZZ_CORPUS && tests/fuzz/fuzzer -max_total_time=$(FUZZ_SECONDS) \
			-timeout=10 -max_len=1024 -detect_leaks=0 -dict=$(srcdir)/tests/fuzz/words.dict \
			-artifact_prefix=tests/fuzz/$$target- -print_final_stats=1 $$FUZZ_CORPUS || exit; \
	done

.PHONY: fuzz fuzz-build
