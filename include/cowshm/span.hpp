/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A view of adjacent elements. Include <cowshm.hpp>. */
#ifndef COWSHM_SPAN_HPP
#define COWSHM_SPAN_HPP

#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#if __cplusplus >= 202002L && __has_include(<span>)
#include <span>
#endif

namespace cowshm
{

/*
 * It converts to and from std::span. It is not an alias of that, so that parts of one program can
 * be compiled for different standards.
 */
template <class T> class span
{
public:
	using element_type = T;
	using value_type = std::remove_cv_t<T>;
	using iterator = T *;

	constexpr span() noexcept = default;

	constexpr span(T *data, std::size_t size) noexcept : data_(data), size_(size)
	{
	}

	template <
		class Range,
		class Element = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>,
		class = std::enable_if_t<std::is_convertible_v<Element (*)[], T (*)[]>>>
	constexpr span(Range &&range) noexcept : span(std::data(range), std::size(range))
	{
	}

	constexpr T *data() const noexcept
	{
		return data_;
	}

	constexpr std::size_t size() const noexcept
	{
		return size_;
	}

	constexpr std::size_t size_bytes() const noexcept
	{
		return size_ * sizeof(T);
	}

	constexpr bool empty() const noexcept
	{
		return !size_;
	}

	constexpr T *begin() const noexcept
	{
		return data_;
	}

	constexpr T *end() const noexcept
	{
		return data_ + size_;
	}

	constexpr T &operator[](std::size_t index) const noexcept
	{
		return data_[index];
	}

private:
	T *data_ = nullptr;
	std::size_t size_ = 0;
};

/* For parameters only: any adjacent elements, or a list in braces. */
template <class T> struct list_of : span<const T> {
	constexpr list_of() noexcept = default;

	template <class Range,
		  class = std::enable_if_t<std::is_convertible_v<const Range &, span<const T>>>>
	constexpr list_of(const Range &range) noexcept : span<const T>(range)
	{
	}

	constexpr list_of(std::initializer_list<T> list) noexcept
		: span<const T>(list.begin(), list.size())
	{
	}
};

} // namespace cowshm

#if __cplusplus >= 202002L && defined(__cpp_lib_span)
template <class T> inline constexpr bool std::ranges::enable_borrowed_range<cowshm::span<T>> = true;
#endif

#endif
