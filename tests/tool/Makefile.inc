# SPDX-License-Identifier: LGPL-2.1-or-later
EXTRA_DIST += \
	tests/tool/conftest.py \
	tests/tool/test_tool_commands.py \
	tests/tool/test_tool_diff.py \
	tests/tool/test_tool_npy.py \
	tests/tool/test_tool_safetensors.py
