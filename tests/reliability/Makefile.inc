# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/reliability/reliability tests/reliability/storm
TESTS += tests/reliability/reliability tests/reliability/storm

tests_reliability_reliability_SOURCES = tests/reliability/faults.c tests/reliability/scale.c \
	tests/reliability/shortage.c
tests_reliability_reliability_CPPFLAGS = $(test_cppflags)
tests_reliability_reliability_LDADD = $(test_libs)

tests_reliability_storm_SOURCES = tests/reliability/storm.c
tests_reliability_storm_CPPFLAGS = $(test_cppflags)
tests_reliability_storm_LDADD = tests/libsupport.la

soak: tests/reliability/storm
	tests/reliability/storm 100000

.PHONY: soak
