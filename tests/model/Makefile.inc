# SPDX-License-Identifier: LGPL-2.1-or-later
# The models use none of the build, so a sanitized one would only repeat them.
if !SANITIZED
TESTS += tests/model/verify
endif
EXTRA_DIST += tests/model/verify \
	tests/model/claims.pml tests/model/common.pml tests/model/ends.pml tests/model/writeback.pml \
	tests/model/fork.pml tests/model/lock.pml tests/model/lockfree.pml tests/model/lookup.pml \
	tests/model/names.pml tests/model/pins.pml tests/model/queue.pml tests/model/region.pml \
	tests/model/rendezvous.pml tests/model/sections.pml tests/model/sole.pml \
	tests/model/spares.pml tests/model/stack.pml tests/model/tickets.pml tests/model/topic.pml \
	tests/model/watch.pml
