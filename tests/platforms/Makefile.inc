# SPDX-License-Identifier: LGPL-2.1-or-later
dist_doc_DATA += docs/platforms.md
EXTRA_DIST += tests/platforms/confine.py tests/platforms/old-kernel.json tests/platforms/run \
	tests/platforms/aarch64/boot tests/platforms/aarch64/build tests/platforms/aarch64/init \
	tests/platforms/aarch64/kernel.config
