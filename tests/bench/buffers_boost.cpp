/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Boost.Interprocess as an allocator that C can call. */
#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <boost/interprocess/managed_external_buffer.hpp>
#include <boost/interprocess/managed_shared_memory.hpp>

namespace ipc = boost::interprocess;

/* The algorithm and the mutex of managed_shared_memory, without a name to clean up. */
using Segment =
	ipc::basic_managed_external_buffer<char, ipc::managed_shared_memory::memory_algorithm,
					   ipc::iset_index>;

static Segment &segment()
{
	static ipc::mapped_region memory = ipc::anonymous_shared_memory(256 << 20);
	static Segment instance(ipc::create_only, memory.get_address(), memory.get_size());

	return instance;
}

extern "C" void *boost_allocate(size_t size)
{
	return segment().allocate(size);
}

extern "C" void boost_free(void *block)
{
	segment().deallocate(block);
}
