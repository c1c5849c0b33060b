# SPDX-License-Identifier: LGPL-2.1-or-later
dist_doc_DATA += docs/event-loops.md docs/pipelines.md docs/topics.md docs/examples/pipeline.c

check_PROGRAMS += tests/sync/sync tests/sync/threads docs/examples/pipeline
TESTS += tests/sync/sync tests/sync/threads docs/examples/pipeline
thread_tests += tests/sync/threads
tests_sync_sync_SOURCES = tests/sync/helpers.h tests/sync/budget.c tests/sync/claims.c \
	tests/sync/counts.c tests/sync/deaths.c tests/sync/errors.c tests/sync/queue.c \
	tests/sync/topic.c tests/sync/topic_failures.c tests/sync/watch.c tests/sync/watching.h
tests_sync_sync_CPPFLAGS = $(test_cppflags)
tests_sync_sync_LDADD = $(test_libs)
tests_sync_threads_CPPFLAGS = $(test_cppflags)
tests_sync_threads_LDADD = tests/libsupport.la
docs_examples_pipeline_LDADD = libcowshm.la

EXTRA_PROGRAMS += tests/bench/queue tests/bench/topic tests/bench/pending tests/bench/watch
exchange_sources = tests/bench/exchange.c tests/bench/queue.h tests/bench/queue_peers.c
tests_bench_queue_SOURCES = tests/bench/queue.c $(exchange_sources)
tests_bench_queue_CPPFLAGS = $(AM_CPPFLAGS) $(ICEORYX_CFLAGS)
tests_bench_queue_LDADD = libcowshm.la -liceoryx_binding_c
tests_bench_topic_SOURCES = tests/bench/topic.c tests/bench/topic.h tests/bench/topic_frames.c \
	tests/bench/topic_zeromq.c $(exchange_sources)
tests_bench_topic_CPPFLAGS = $(tests_bench_queue_CPPFLAGS)
tests_bench_topic_LDADD = $(tests_bench_queue_LDADD) -lzmq
EXTRA_DIST += tests/bench/python_topics.py
tests_bench_pending_LDADD = libcowshm.la
tests_bench_watch_LDADD = libcowshm.la
benchmarks += bench-queue bench-topic bench-pending bench-watch

bench-queue: tests/bench/queue
	tests/bench/queue

bench-topic: tests/bench/topic all
	tests/bench/topic
	PYTHONPATH='$(abs_builddir)/python' $(PYTHON) $(srcdir)/tests/bench/python_topics.py

bench-pending: tests/bench/pending
	tests/bench/pending

bench-watch: tests/bench/watch
	tests/bench/watch
