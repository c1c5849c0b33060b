# SPDX-License-Identifier: LGPL-2.1-or-later
sample_sources = tests/compat/sample.c tests/compat/sample.h \
	tests/compat/scratch.c tests/compat/scratch.h
EXTRA_DIST += \
	tests/compat/python-v1.tar.gz tests/compat/python_sample.py \
	tests/compat/region-v1.tar.gz tests/compat/region-v2.tar.gz \
	tests/compat/symbols tests/compat/symbols.txt \
	tests/compat/test_compat_interface.py \
	tests/compat/test_compat_refusals.py

check_PROGRAMS += tests/compat/kept
TESTS += tests/compat/kept
tests_compat_kept_SOURCES = tests/compat/kept.c tests/compat/scratch.c
tests_compat_kept_CPPFLAGS = $(test_cppflags)
tests_compat_kept_LDADD = $(test_libs)

check_PROGRAMS += tests/compat/kept2
TESTS += tests/compat/kept2
tests_compat_kept2_SOURCES = $(tests_compat_kept_SOURCES)
tests_compat_kept2_CPPFLAGS = $(test_cppflags) -DSAMPLE='"region-v2"' -DMIGRATES=0
tests_compat_kept2_LDADD = $(test_libs)

EXTRA_PROGRAMS += tests/compat/make_sample
tests_compat_make_sample_SOURCES = tests/compat/make_sample.c tests/compat/sample.c
tests_compat_make_sample_CPPFLAGS = $(test_cppflags)
tests_compat_make_sample_LDADD = $(test_libs)

# Write the kept region anew. A released format's is never replaced: a new one gets another name.
SAMPLE = region-v2
compat-sample: tests/compat/make_sample
	folder=$$(mktemp -d /dev/shm/cowshm-XXXXXX) && trap 'rm -r $$folder' EXIT && \
	tests/compat/make_sample $$folder/$(SAMPLE) && \
	tar --sparse --hole-detection=raw --owner=0 --group=0 --numeric-owner -C $$folder \
		-czf $(abs_srcdir)/tests/compat/$(SAMPLE).tar.gz $(SAMPLE)

compat-symbols: libcowshm.la
	@$(srcdir)/tests/compat/symbols .libs/libcowshm.so

.PHONY: compat-sample compat-symbols
