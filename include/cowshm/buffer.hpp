/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Buffers as values. Include <cowshm.hpp>.
 *
 * The pointer of cow_mutable_data() must not be written once the buffer has been cloned, and C++
 * makes copies that nobody sees. So that pointer is only lent to a function, by write(), and the
 * buffer refuses to be shared until that returns. The span that may be kept is that of map().
 */
#ifndef COWSHM_BUFFER_HPP
#define COWSHM_BUFFER_HPP

#include <complex>
#include <optional>
#include <utility>

#include <cowshm/region.hpp>
#include <cowshm/span.hpp>

namespace cowshm
{
namespace detail
{

template <class T> constexpr cow_dtype arithmetic_dtype()
{
	constexpr int width = (sizeof(T) > 1) + (sizeof(T) > 2) + (sizeof(T) > 4);

	if (std::is_same_v<T, bool>)
		return COW_BOOL;
	if (std::is_integral_v<T> && sizeof(T) <= 8)
		return static_cast<cow_dtype>((std::is_signed_v<T> ? COW_INT8 : COW_UINT8) + width);
	return cow_dtype{};
}

} // namespace detail

/* The dtype of a C++ type, or 0. Specialize it for your own, such as a half-precision float. */
template <class T> inline constexpr cow_dtype dtype_of = detail::arithmetic_dtype<T>();
template <> inline constexpr cow_dtype dtype_of<float> = COW_FLOAT32;
template <> inline constexpr cow_dtype dtype_of<double> = COW_FLOAT64;
template <> inline constexpr cow_dtype dtype_of<std::complex<float>> = COW_COMPLEX64;
template <> inline constexpr cow_dtype dtype_of<std::complex<double>> = COW_COMPLEX128;

/*
 * Bytes, with the description that they may have. A copy is a lazy clone.
 *
 * data(), map() and write() show the contents as elements of T. Of a tensor those are its elements,
 * which must be contiguous (else ENOTSUP) and of T's dtype (else EPROTOTYPE); std::byte suits any.
 * Bytes that are not aligned for T, or no whole number of them, give EINVAL.
 */
class buffer
{
public:
	buffer() noexcept = default;

	/* Zeros. With @wait, a full budget is waited for that long. */
	buffer(const region &in, std::size_t size, unsigned flags = 0,
	       std::optional<timeout> wait = {})
		: buffer(for_overwrite(in, size, flags | COW_ZERO, wait))
	{
	}

	/* The same, but filled with anything. */
	static buffer for_overwrite(const region &in, std::size_t size, unsigned flags = 0,
				    std::optional<timeout> wait = {})
	{
		if (!wait)
			return from(cow_alloc, in.get(), size, flags);
		return from([&](cow_buf **out) {
			return detail::wait(*wait, [&](int ms) {
				return cow_alloc_wait(in.get(), size, flags, ms, out);
			});
		});
	}

	/* Takes over a handle of the C API. */
	static buffer adopt(cow_buf *handle) noexcept
	{
		buffer made;

		made.handle_ = handle;
		return made;
	}

	/* Takes over what a C function gives in its last argument: from(cow_copy, b.get()). */
	template <class Call, class... Args> static buffer from(Call call, Args... args)
	{
		return adopt(detail::result_of<cow_buf *>(call, args...));
	}

	buffer(const buffer &other)
		: handle_(other ? detail::result_of<cow_buf *>(cow_clone, other.get()) : nullptr)
	{
	}

	buffer(buffer &&other) noexcept
	{
		swap(other);
	}

	/* Assigning a buffer to itself keeps its spans good. */
	buffer &operator=(const buffer &other)
	{
		if (this != &other)
			buffer(other).swap(*this);
		return *this;
	}

	buffer &operator=(buffer &&other) noexcept
	{
		buffer(std::move(other)).swap(*this);
		return *this;
	}

	~buffer()
	{
		if (loan_)
			*loan_ = { nullptr, handle_ };
		else
			cow_release(handle_);
	}

	void swap(buffer &other) noexcept
	{
		std::swap(handle_, other.handle_);
		std::swap(loan_, other.loan_);
		if (loan_)
			loan_->lender = this;
		if (other.loan_)
			other.loan_->lender = &other;
	}

	/* False if it was made with no arguments, or moved from. */
	explicit operator bool() const noexcept
	{
		return handle_ != nullptr;
	}

	/* The handle, for the C API. It stays this object's. */
	cow_buf *get() const
	{
		if (loan_)
			throw error(EBUSY,
				    "the buffer is inside its write(); the span of map() can "
				    "be kept while it is copied or sent");
		return detail::present(handle_);
	}

	/* The handle, which becomes the caller's. */
	[[nodiscard]] cow_buf *detach()
	{
		get();
		return std::exchange(handle_, nullptr);
	}

	/* In bytes. */
	std::size_t size() const noexcept
	{
		return cow_size(handle_);
	}

	unsigned flags() const noexcept
	{
		return cow_flags(handle_);
	}

	cow_kind kind() const noexcept
	{
		return cow_kind_of(handle_);
	}

	bool is_lazy() const noexcept
	{
		return cow_is_lazy(handle_);
	}

	/* For reading, until the next write(), map(), assignment or sending away. */
	template <class T = std::byte> span<const T> data() const &
	{
		return handle_ ? elements<const T>(extent_of<T>(), cow_data(handle_)) :
				 span<const T>();
	}

	/*
	 * For writing at any time, however often the buffer is copied meanwhile. The span follows
	 * the buffer through moves, and is good until that is assigned to, sent away or destroyed.
	 */
	template <class T = std::byte> span<T> map() &
	{
		extent where = extent_of<T>();

		return elements<T>(where, detail::result_of<void *>(cow_map, get()));
	}

	/* The span would outlive a temporary. */
	template <class T = std::byte> void data() const && = delete;

	/*
	 * Call @fill with a span that it must not keep: the fast way to rewrite most of a buffer.
	 * Copying, sending or mapping the buffer meanwhile throws EBUSY.
	 */
	template <class T = std::byte, class Fill> void write(Fill &&fill)
	{
		extent where = extent_of<T>();
		span<T> out =
			elements<T>(where, detail::result_of<void *>(cow_mutable_data, get()));
		loan lent{ this, nullptr };
		detail::owner<loan, end_loan> ending(loan_ = &lent);

		std::forward<Fill>(fill)(out);
	}

	/* A lazy clone of some bytes, with no description. */
	buffer slice(std::size_t offset, std::size_t count) const
	{
		return from(cow_slice, get(), offset, count);
	}

	void compact()
	{
		check(cow_compact(get()));
	}

protected:
	/* For calls that neither share the bytes nor move them. */
	const cow_buf *peek() const
	{
		return detail::present(handle_);
	}

private:
	/* A write() in progress. It follows the handle through moves, and keeps it if that ends. */
	struct loan {
		buffer *lender;
		cow_buf *left;
	};

	static void end_loan(loan *lent) noexcept
	{
		if (lent->lender)
			lent->lender->loan_ = nullptr;
		cow_release(lent->left);
	}

	struct extent {
		std::size_t offset, size;
	};

	template <class T> extent extent_of() const
	{
		static_assert(std::is_trivially_copyable_v<T>, "elements are copied as bytes");
		using plain = std::remove_cv_t<T>;

		if (kind() != COW_KIND_TENSOR)
			return { 0, size() };
		auto layout = detail::result_of<cow_layout>(cow_tensor_layout, handle_);

		if (!std::is_same_v<plain, std::byte> && layout.dtype != dtype_of<plain>)
			throw error(EPROTOTYPE, std::string("the tensor's elements are ") +
							cow_dtype_name(layout.dtype) +
							", which is not the type asked for");
		if (!cow_layout_is_contiguous(&layout))
			throw error(ENOTSUP,
				    "the tensor has gaps or another order: use contiguous()");
		return { layout.offset, cow_layout_count(&layout) * cow_dtype_size(layout.dtype) };
	}

	template <class T, class Void> static span<T> elements(extent where, Void *start)
	{
		using byte = std::conditional_t<std::is_const_v<Void>, const char, char>;

		if (!where.size)
			return {};
		if (!start)
			throw error(EBADF, "this process did not inherit the buffer");
		Void *first = static_cast<byte *>(start) + where.offset;

		if (where.size % sizeof(T) || reinterpret_cast<uintptr_t>(first) % alignof(T))
			throw error(EINVAL,
				    "the bytes are not aligned, whole elements of that type");
		return { static_cast<T *>(first), where.size / sizeof(T) };
	}

	cow_buf *handle_ = nullptr;
	loan *loan_ = nullptr;
};

} // namespace cowshm

#endif
