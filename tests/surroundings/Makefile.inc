# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/surroundings/surroundings
TESTS += tests/surroundings/surroundings
tests_surroundings_surroundings_SOURCES = \
	tests/surroundings/closed.c \
	tests/surroundings/fixture.c tests/surroundings/fixture.h \
	tests/surroundings/groups.c \
	tests/surroundings/names.c \
	tests/surroundings/networks.c \
	tests/surroundings/overlay.c \
	tests/surroundings/privileges.c \
	tests/surroundings/probes.c \
	tests/surroundings/stopped.c
tests_surroundings_surroundings_CPPFLAGS = $(test_cppflags)
tests_surroundings_surroundings_LDADD = $(test_libs)

EXTRA_PROGRAMS += tests/bench/neighbours
tests_bench_neighbours_SOURCES = tests/bench/neighbours.c
tests_bench_neighbours_LDADD = libcowshm.la

benchmarks += bench-neighbours
bench-neighbours: tests/bench/neighbours
	tests/bench/neighbours
