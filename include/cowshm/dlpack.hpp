/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * DLPack, in and out. Include <cowshm.hpp>.
 *
 * Managed is DLManagedTensorVersioned or DLManagedTensor, from whichever dlpack.h the program has.
 * Nothing of that header is declared or needed here, so the two can be included in either order.
 *
 * DLPack shares memory, and its consumers may ignore the read-only flag. To keep values apart,
 * neither direction leaves the other side with a pointer to bytes that a tensor can see.
 */
#ifndef COWSHM_DLPACK_HPP
#define COWSHM_DLPACK_HPP

#include <cowshm/tensor.hpp>

namespace cowshm
{
namespace detail::dlpack
{

inline constexpr int cpu = 1, cuda_host = 3, rocm_host = 11;
inline constexpr unsigned is_copied = 1 << 1;

/* An element's bits are those of its dtype. */
inline constexpr std::pair<cow_dtype, uint8_t> codes[] = {
	{ COW_INT8, 0 },
	{ COW_INT16, 0 },
	{ COW_INT32, 0 },
	{ COW_INT64, 0 },
	{ COW_UINT8, 1 },
	{ COW_UINT16, 1 },
	{ COW_UINT32, 1 },
	{ COW_UINT64, 1 },
	{ COW_FLOAT16, 2 },
	{ COW_FLOAT32, 2 },
	{ COW_FLOAT64, 2 },
	{ COW_BFLOAT16, 4 },
	{ COW_COMPLEX64, 5 },
	{ COW_COMPLEX128, 5 },
	{ COW_BOOL, 6 },
	{ COW_FLOAT8_E4M3FN, 10 },
	{ COW_FLOAT8_E4M3FNUZ, 11 },
	{ COW_FLOAT8_E5M2, 12 },
	{ COW_FLOAT8_E5M2FNUZ, 13 },
	{ COW_FLOAT8_E8M0FNU, 14 },
};

inline uint8_t code_of(cow_dtype wanted)
{
	for (auto [dtype, code] : codes)
		if (dtype == wanted)
			return code;
	throw error(ENOTSUP, std::string("DLPack: no export of ") + cow_dtype_name(wanted));
}

inline cow_dtype dtype_from(unsigned wanted, unsigned bits, unsigned lanes)
{
	for (auto [dtype, code] : codes)
		if (code == wanted && cow_dtype_size(dtype) * 8 == bits && lanes == 1)
			return dtype;
	throw error(ENOTSUP, "DLPack: no dtype has code " + std::to_string(wanted) + ", " +
				     std::to_string(bits) + " bits and " + std::to_string(lanes) +
				     " lanes");
}

template <class Managed, class = void> inline constexpr bool versioned = false;
template <class Managed>
inline constexpr bool versioned<Managed, std::void_t<decltype(Managed::version)>> = true;

template <class Managed> struct exported {
	Managed managed;
	cow_layout layout;
	tensor value;
};

template <class Managed> void give_back(Managed *managed)
{
	if (managed->deleter)
		managed->deleter(managed);
}

/* PyTorch cannot take a negative stride, a zero one joins elements, and all assume alignment. */
inline bool suits_consumers(const tensor &value)
{
	cow_layout layout = value.layout();
	auto address = reinterpret_cast<uintptr_t>(cow_tensor_data(value.get()));

	for (int axis = 0; axis < layout.ndim; axis++)
		if (layout.strides[axis] < (layout.shape[axis] > 1))
			return false;
	return address % cow_dtype_size(layout.dtype) == 0;
}

/* The elements at @data, in the given layout, as a dense tensor that nobody else can change. */
inline tensor snapshot(const region &in, const char *data, const cow_layout &layout)
{
	std::size_t size = cow_dtype_size(layout.dtype), count = cow_layout_count(&layout);
	cow_buf *slice;

	if (count && cow_layout_is_contiguous(&layout) &&
	    reinterpret_cast<uintptr_t>(data) % size == 0 &&
	    cow_region_of(cow_mapped_at(data)) == in.get() &&
	    unless(ENOENT, cow_slice_at(data, count * size, &slice)))
		return { buffer::adopt(slice), layout };
	tensor copy = tensor::for_overwrite(
		in, layout.dtype, span(layout.shape, static_cast<std::size_t>(layout.ndim)));

	copy.write([&](span<std::byte> out) {
		check(cow_copy_strided(out.data(), copy.layout().strides, data, layout.strides,
				       layout.shape, layout.ndim, size));
	});
	return copy;
}

} // namespace detail::dlpack

/*
 * Gives a consumer a lazy clone of its own, which it may write to, until it calls the deleter.
 * A tensor with a negative or zero stride, or unaligned elements, is copied.
 */
template <class Managed> [[nodiscard]] Managed *to_dlpack(tensor value)
{
	namespace dl = detail::dlpack;
	cow_dtype dtype = value.dtype();
	uint8_t code = dl::code_of(dtype);
	auto made = std::make_unique<dl::exported<Managed>>();
	auto &out = made->managed.dl_tensor;

	made->value = dl::suits_consumers(value) ? std::move(value) : value.convert(dtype);
	made->layout = made->value.layout();
	/* Some consumers ignore byte_offset. */
	if (made->value.count())
		out.data =
			static_cast<char *>(detail::result_of<void *>(cow_map, made->value.get())) +
			made->layout.offset;
	out.device.device_type = static_cast<decltype(out.device.device_type)>(dl::cpu);
	out.ndim = made->layout.ndim;
	out.dtype = { code, static_cast<uint8_t>(cow_dtype_size(dtype) * 8), 1 };
	out.shape = made->layout.shape;
	out.strides = made->layout.strides;
	if constexpr (dl::versioned<Managed>) {
		made->managed.version = { 1, 1 };
		made->managed.flags = made->value.flags() & COW_SHARED ? 0 : dl::is_copied;
	}
	made->managed.manager_ctx = made.get();
	made->managed.deleter = [](Managed *self) {
		delete static_cast<dl::exported<Managed> *>(self->manager_ctx);
	};
	return &made.release()->managed;
}

/*
 * Takes a snapshot of a tensor in host memory, and calls its deleter, also if this throws. The
 * result is dense and in C order. Memory that is so already, and is a mapped buffer of this region,
 * is cloned lazily. Any other is copied, since its producer may go on writing to it.
 */
template <class Managed> tensor from_dlpack(const region &in, Managed *managed)
{
	namespace dl = detail::dlpack;

	if (!managed)
		throw error(EINVAL, "DLPack: the tensor is NULL");
	detail::owner<Managed, dl::give_back<Managed>> taken(managed);

	if constexpr (dl::versioned<Managed>)
		if (managed->version.major != 1)
			throw error(EPROTONOSUPPORT,
				    "DLPack: the major version is " +
					    std::to_string(managed->version.major) + ", not 1");
	const auto &from = managed->dl_tensor;
	int device = from.device.device_type;
	cow_layout layout;

	if (device != dl::cpu && device != dl::cuda_host && device != dl::rocm_host)
		throw error(ENOTSUP, "DLPack: device type " + std::to_string(device) +
					     " is not host memory");
	check(cow_layout_init(&layout,
			      dl::dtype_from(from.dtype.code, from.dtype.bits, from.dtype.lanes),
			      from.shape, from.ndim));
	if (from.strides)
		std::copy_n(from.strides, from.ndim, layout.strides);
	const char *data = static_cast<const char *>(from.data);

	return dl::snapshot(in, data ? data + from.byte_offset : nullptr, layout);
}

} // namespace cowshm

#endif
