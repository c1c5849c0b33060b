# SPDX-License-Identifier: LGPL-2.1-or-later
check_PROGRAMS += tests/tool/survey
TESTS += tests/tool/survey
tests_tool_survey_CPPFLAGS = $(test_cppflags)
tests_tool_survey_LDADD = $(test_libs)

EXTRA_DIST += \
	tests/tool/actor.py \
	tests/tool/conftest.py \
	tests/tool/test_tool_commands.py \
	tests/tool/test_tool_diff.py \
	tests/tool/test_tool_figures.py \
	tests/tool/test_tool_inspect.py \
	tests/tool/test_tool_manual.py \
	tests/tool/test_tool_gguf.py \
	tests/tool/test_tool_npy.py \
	tests/tool/test_tool_npz.py \
	tests/tool/test_tool_permissions.py \
	tests/tool/test_tool_safetensors.py \
	tests/tool/test_tool_show.py \
	tests/tool/test_tool_stopped.py \
	tests/tool/test_tool_topics.py

EXTRA_PROGRAMS += tests/bench/inspect
tests_bench_inspect_LDADD = libcowshm.la
benchmarks += bench-inspect
bench-inspect: tests/bench/inspect cowshm
	tests/bench/inspect ./cowshm
