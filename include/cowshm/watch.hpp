/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Descriptors to wait on. Include <cowshm.hpp>. */
#ifndef COWSHM_WATCH_HPP
#define COWSHM_WATCH_HPP

#include <cowshm/base.hpp>

namespace cowshm
{

/*
 * What watch() gives, of a queue, a topic, a subscription, a name's versions or pending counts.
 * When fd() is readable, make the call with no_wait, and then arm(). One thread uses it at a time.
 */
class watch
{
public:
	watch() noexcept = default;

	/* Takes over a watch of the C API. @reads is kept as long as that. */
	explicit watch(cow_watch *handle, std::shared_ptr<const void> reads = {}) noexcept
		: reads_(std::move(reads)), handle_(handle)
	{
	}

	cow_watch *get() const
	{
		return detail::present(handle_.get());
	}

	int fd() const
	{
		return check(cow_watch_fd(get()));
	}

	void arm()
	{
		check(cow_watch_arm(get()));
	}

private:
	std::shared_ptr<const void> reads_;
	detail::owner<cow_watch, cow_watch_close> handle_;
};

} // namespace cowshm

#endif
