/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Tensors, checkpoints and their files. Include <cowshm.hpp>. */
#ifndef COWSHM_TENSOR_HPP
#define COWSHM_TENSOR_HPP

#include <algorithm>
#include <vector>

#include <cowshm/buffer.hpp>

namespace cowshm
{
namespace detail
{

/* Too many axes stay too many as an int, for the C call to refuse. */
inline int rank(list_of<int64_t> shape)
{
	return static_cast<int>(std::min<std::size_t>(shape.size(), INT_MAX));
}

} // namespace detail

/* A buffer that is described as a tensor. Its views are values too: lazy clones. */
class tensor : public buffer
{
public:
	tensor() noexcept = default;

	/* Zeros, dense and in C order. */
	tensor(const region &in, cow_dtype dtype, list_of<int64_t> shape, unsigned flags = 0,
	       std::optional<timeout> wait = {})
		: tensor(for_overwrite(in, dtype, shape, flags | COW_ZERO, wait))
	{
	}

	static tensor for_overwrite(const region &in, cow_dtype dtype, list_of<int64_t> shape,
				    unsigned flags = 0, std::optional<timeout> wait = {})
	{
		cow_layout dense;

		check(cow_layout_init(&dense, dtype, shape.data(), detail::rank(shape)));
		std::size_t bytes = cow_layout_count(&dense) * cow_dtype_size(dtype);

		return { buffer::for_overwrite(in, bytes, flags, wait), dense };
	}

	/* What a lookup or a queue gave. Anything else throws EPROTOTYPE, and is not taken. */
	explicit tensor(buffer &&described)
	{
		detail::result_of<cow_layout>(cow_tensor_layout, described.get());
		swap(described);
	}

	explicit tensor(const buffer &described) : tensor(buffer(described))
	{
	}

	/* Describes bytes. */
	tensor(buffer bytes, const cow_layout &as) : buffer(std::move(bytes))
	{
		check(cow_tensor_describe(get(), &as));
	}

	cow_layout layout() const
	{
		return detail::result_of<cow_layout>(cow_tensor_layout, peek());
	}

	cow_dtype dtype() const
	{
		return layout().dtype;
	}

	std::vector<int64_t> shape() const
	{
		cow_layout all = layout();

		return { all.shape, all.shape + all.ndim };
	}

	/* The number of elements. */
	std::size_t count() const
	{
		cow_layout all = layout();

		return cow_layout_count(&all);
	}

	tensor slice(int axis, int64_t start, int64_t positions, int64_t step = 1) const
	{
		return tensor(from(cow_tensor_slice, get(), axis, start, positions, step));
	}

	tensor select(int axis, int64_t index) const
	{
		return tensor(from(cow_tensor_select, get(), axis, index));
	}

	tensor permute(list_of<int> axes) const
	{
		if (axes.size() != static_cast<std::size_t>(layout().ndim))
			throw error(EINVAL,
				    "permute: each of the tensor's axes must be given once");
		return tensor(from(cow_tensor_permute, get(), axes.data()));
	}

	tensor reshape(list_of<int64_t> to) const
	{
		return tensor(from(cow_tensor_reshape, get(), to.data(), detail::rank(to)));
	}

	tensor contiguous() const
	{
		return tensor(from(cow_tensor_contiguous, get()));
	}

	tensor convert(cow_dtype to, double scale = 1, unsigned alloc_flags = 0) const
	{
		return tensor(from(cow_tensor_convert, peek(), to, scale, alloc_flags));
	}
};

/* A buffer of named tensors. */
class checkpoint : public buffer
{
public:
	using tensors = std::vector<std::pair<std::string, tensor>>;
	using pairs = std::vector<std::pair<std::string, std::string>>;

	checkpoint() noexcept = default;

	/* Copies the tensors. */
	checkpoint(const region &in, const tensors &named, const pairs &about = {},
		   unsigned alloc_flags = 0)
	{
		std::vector<const char *> keys;
		std::vector<cow_buf *> handles;
		std::vector<cow_metadata> notes;

		keys.reserve(named.size());
		handles.reserve(named.size());
		notes.reserve(about.size());
		for (const auto &[name, value] : named) {
			keys.push_back(whole(name));
			handles.push_back(value.get());
		}
		for (const auto &[key, value] : about)
			notes.push_back({ whole(key), whole(value) });
		from(cow_checkpoint_create, in.get(), keys.data(), handles.data(), named.size(),
		     notes.data(), notes.size(), alloc_flags)
			.swap(*this);
	}

	/* What a lookup, a queue or load() gave, as by cow_checkpoint_gather(). */
	explicit checkpoint(const buffer &described)
		: buffer(from(cow_checkpoint_gather, cow_region_of(described.get()),
			      described.get()))
	{
	}

	/* In the order given. */
	std::vector<std::string> names() const
	{
		std::vector<std::string> all(cow_checkpoint_count(peek()));

		for (std::size_t i = 0; i < all.size(); i++)
			all[i] = detail::result_of<cow_entry>(cow_checkpoint_entry, peek(), i).name;
		return all;
	}

	bool contains(std::string_view name) const
	{
		cow_entry entry;

		return detail::unless(
			ENOENT, cow_checkpoint_find(peek(), detail::text(name).c_str(), &entry));
	}

	/* A lazy clone: writing to it leaves the checkpoint as it is. */
	tensor at(std::string_view name) const
	{
		return tensor(from(cow_checkpoint_get, get(), detail::text(name).c_str()));
	}

	pairs metadata() const
	{
		pairs all;
		cow_metadata pair;

		while (detail::unless(ERANGE, cow_checkpoint_metadata(peek(), all.size(), &pair)))
			all.emplace_back(pair.key, pair.value);
		return all;
	}

private:
	static const char *whole(const std::string &text)
	{
		detail::text(text);
		return text.c_str();
	}
};

/* A tensor or a checkpoint, as the file has it. */
inline buffer load(const region &in, const std::string &path)
{
	return buffer::from(cow_file_load, in.get(), detail::text(path).c_str(), nullptr);
}

inline void save(const buffer &value, const std::string &path)
{
	check(cow_file_save(value.get(), detail::text(path).c_str(), nullptr));
}

} // namespace cowshm

#endif
