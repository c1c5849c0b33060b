/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* One tensor, which test_cpp.py reaches through DLPack. The header is PyTorch's copy. */
#include <cowshm.hpp>

#include DLPACK_H

static cowshm::region region;
static cowshm::tensor held;
static std::string failure;

template <class Call> static const char *attempt(Call call)
{
	try {
		call();
		return nullptr;
	} catch (const cowshm::error &error) {
		return (failure = error.what()).c_str();
	}
}

extern "C" const char *take(void *managed, bool versioned)
{
	return attempt([&] {
		held = versioned ? from_dlpack(region,
					       static_cast<DLManagedTensorVersioned *>(managed)) :
				   from_dlpack(region, static_cast<DLManagedTensor *>(managed));
	});
}

extern "C" const char *give(void **managed, bool versioned)
{
	return attempt([&] {
		if (versioned)
			*managed = cowshm::to_dlpack<DLManagedTensorVersioned>(held);
		else
			*managed = cowshm::to_dlpack<DLManagedTensor>(held);
	});
}

extern "C" const char *redescribe(int dtype, size_t offset, int64_t count, int64_t stride)
{
	return attempt([&] {
		held = { held,
			 { static_cast<cow_dtype>(dtype), 1, offset, { count }, { stride } } };
	});
}

extern "C" void clear_first_byte()
{
	held.map()[0] = {};
}

extern "C" void drop()
{
	held = {};
}

extern "C" uint64_t used()
{
	return region.stat(COW_STAT_USED);
}
