# SPDX-License-Identifier: LGPL-2.1-or-later
# Test programs link libcowshm-test.la; benchmarks link libcowshm.la, as users do.
AM_TESTS_ENVIRONMENT = export srcdir='$(abs_srcdir)' builddir='$(abs_builddir)';
