# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/crash/crash
TESTS += tests/crash/crash
tests_crash_crash_SOURCES = tests/crash/crash.h tests/crash/harness.c
tests_crash_crash_SOURCES += tests/crash/core.c
tests_crash_crash_SOURCES += tests/crash/merge.c tests/merge/block.h
tests_crash_crash_SOURCES += tests/crash/sync.c tests/crash/topic.c tests/sync/helpers.h
tests_crash_crash_CPPFLAGS = $(test_cppflags)
tests_crash_crash_LDADD = $(test_libs)
