/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Errors and timeouts. Include <cowshm.hpp>. */
#ifndef COWSHM_BASE_HPP
#define COWSHM_BASE_HPP

#include <cowshm.h>

#include <cerrno>
#include <chrono>
#include <climits>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace cowshm
{

/* code() is the errno of the C call, and what() has the text of cow_last_error(). */
class __attribute__((visibility("default"))) error : public std::system_error
{
public:
	error(int number, const std::string &detail)
		: std::system_error(number, std::generic_category(), detail)
	{
	}
};

/* Throws if a C call has failed, and else gives its result. */
inline int check(int result)
{
	if (result < 0)
		throw error(-result, cow_last_error());
	return result;
}

/* Any std::chrono duration, rounded up to milliseconds. One that has run out only tries. */
class timeout
{
public:
	/* Beyond 24 days it is for ever. */
	template <class Rep, class Period>
	constexpr timeout(std::chrono::duration<Rep, Period> duration) noexcept
	{
		double ms = std::chrono::duration<double, std::milli>(duration).count();

		if (ms >= INT_MAX)
			ms_ = -1;
		else if (ms > 0)
			ms_ = static_cast<int>(ms) + (static_cast<int>(ms) < ms);
	}

	/* As the C calls take it. */
	constexpr int ms() const noexcept
	{
		return ms_;
	}

private:
	int ms_ = 0;
};

inline constexpr timeout forever = std::chrono::hours::max();
inline constexpr timeout no_wait = std::chrono::hours::zero();

namespace detail
{

/* Make a call that waits. As in the standard library, a signal does not end the wait. */
template <class Call> int wait(timeout limit, Call call)
{
	using clock = std::chrono::steady_clock;
	auto end = limit.ms() > 0 ? clock::now() + std::chrono::milliseconds(limit.ms()) :
				    clock::time_point();
	int result;

	while ((result = call(limit.ms())) == -EINTR)
		if (limit.ms() > 0)
			limit = end - clock::now();
	return result;
}

/* False if the result is the error @expected. Any other error throws. */
inline bool unless(int expected, int result)
{
	if (result == -expected)
		return false;
	check(result);
	return true;
}

/* C would cut it at a NUL, and so name something else. */
inline std::string text(std::string_view view)
{
	if (view.find('\0') != view.npos)
		throw error(EINVAL, "a name or text has a NUL character");
	return std::string(view);
}

template <class Handle> Handle *present(Handle *handle)
{
	if (!handle)
		throw error(EINVAL, "the object is empty, or was moved from");
	return handle;
}

/* What @call stores through its last argument, once it has succeeded. */
template <class Result, class Call, class... Args> Result result_of(Call call, Args... args)
{
	Result out{};

	check(call(args..., &out));
	return out;
}

template <auto close> struct closer {
	template <class Handle> void operator()(Handle *handle) const noexcept
	{
		close(handle);
	}
};

template <class Handle, auto close> using owner = std::unique_ptr<Handle, closer<close>>;

} // namespace detail
} // namespace cowshm

#endif
