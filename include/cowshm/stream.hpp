/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Queues and topics. Include <cowshm.hpp>. */
#ifndef COWSHM_STREAM_HPP
#define COWSHM_STREAM_HPP

#include <exception>

#include <cowshm/buffer.hpp>
#include <cowshm/watch.hpp>

namespace cowshm
{

/* What receiving gives. It is false if the time ran out, or the stream has ended. */
struct item {
	buffer value;
	uint64_t tag = 0;
	bool ended = false; /* every sender has finished. If one failed, EPIPE is thrown instead */

	explicit operator bool() const noexcept
	{
		return static_cast<bool>(value);
	}
};

namespace detail
{

template <class Handle, class Call, class Failed>
item receive(Call call, Handle *handle, timeout limit, Failed failed)
{
	cow_buf *value = nullptr;
	uint64_t tag = 0;
	int result = wait(limit, [&](int ms) { return call(handle, ms, &value, &tag); });

	if (result == -EPIPE && failed())
		throw error(EPIPE, "the stream was cut short: a sender died or failed");
	if (result == -EPIPE || !unless(ETIMEDOUT, result))
		return { {}, 0, result == -EPIPE };
	return { buffer::adopt(value), tag, false };
}

/* What queues and topics have in common. */
template <class Handle, auto put, auto finish, auto fail> class sender
{
public:
	Handle *get() const
	{
		return present(handle_.get());
	}

	/* Waits for room. A buffer that is moved in stays the caller's if this throws. */
	void send(buffer &&value, uint64_t tag = 0) const
	{
		check(hand_over(value, tag, forever));
	}

	void send(const buffer &value, uint64_t tag = 0) const
	{
		send(buffer(value), tag);
	}

	/* False if there was no room in time. One that was moved in is then still the caller's. */
	[[nodiscard]] bool try_send(buffer &&value, uint64_t tag = 0, timeout limit = no_wait) const
	{
		return unless(ETIMEDOUT, hand_over(value, tag, limit));
	}

	[[nodiscard]] bool try_send(const buffer &value, uint64_t tag = 0,
				    timeout limit = no_wait) const
	{
		return try_send(buffer(value), tag, limit);
	}

	/* Says that it has finished, as its destructor does unless an exception ends it. */
	void close() noexcept
	{
		finish(handle_.release());
	}

	/* Says that it has failed. */
	void abort() noexcept
	{
		fail(handle_.release());
	}

protected:
	sender() noexcept = default;

	explicit sender(Handle *handle) noexcept : handle_(handle)
	{
	}

private:
	int hand_over(buffer &value, uint64_t tag, timeout limit) const
	{
		int result = wait(limit, [&](int ms) { return put(get(), value.get(), tag, ms); });

		if (!result)
			static_cast<void>(value.detach());
		return result;
	}

	struct ending {
		ending() noexcept : exceptions(std::uncaught_exceptions())
		{
		}

		void operator()(Handle *handle) const noexcept
		{
			(std::uncaught_exceptions() > exceptions ? fail : finish)(handle);
		}

		int exceptions;
	};

	std::unique_ptr<Handle, ending> handle_;
};

} // namespace detail

/* Gives each item to one consumer. */
class queue : public detail::sender<cow_queue, cow_queue_push, cow_queue_close, cow_queue_abort>
{
public:
	queue() noexcept = default;

	/* @roles: COW_PRODUCER, COW_CONSUMER or both. */
	queue(const region &in, std::string_view name, std::size_t capacity, unsigned roles)
		: sender(detail::result_of<cow_queue *>(
			  cow_queue_open, in.get(), detail::text(name).c_str(), capacity, roles))
	{
	}

	[[nodiscard]] item receive(timeout limit = forever) const
	{
		return detail::receive(cow_queue_pop, get(), limit,
				       [&] { return stat().lost != 0; });
	}

	cow_queue_info stat() const
	{
		return detail::result_of<cow_queue_info>(cow_queue_stat, get());
	}

	/* @role: COW_CONSUMER to wait for an item, COW_PRODUCER for room. */
	cowshm::watch watch(unsigned role) const
	{
		return cowshm::watch(detail::result_of<cow_watch *>(cow_queue_watch, get(), role));
	}
};

/* Gives every item to every subscription. */
class topic : public detail::sender<cow_topic, cow_topic_publish, cow_topic_close, cow_topic_abort>
{
public:
	topic() noexcept = default;

	/* @flags: COW_PUBLISHER, or 0 to subscribe only. */
	topic(const region &in, std::string_view name, std::size_t capacity, unsigned flags = 0)
		: sender(detail::result_of<cow_topic *>(
			  cow_topic_open, in.get(), detail::text(name).c_str(), capacity, flags))
	{
	}

	void set_history(std::size_t count) const
	{
		check(cow_topic_set_history(get(), count));
	}

	cow_topic_info stat() const
	{
		cow_topic_info info;

		check(cow_topic_stat(get(), &info, nullptr, 0));
		return info;
	}

	/* For a publisher to wait for room. */
	cowshm::watch watch() const
	{
		return cowshm::watch(detail::result_of<cow_watch *>(cow_topic_watch, get()));
	}
};

/* It may outlive the topic object. */
class subscription
{
public:
	subscription() noexcept = default;

	subscription(const topic &to, std::size_t depth, cow_overflow overflow = COW_WAIT,
		     std::size_t last = 0)
		: handle_(detail::result_of<cow_subscription *>(cow_subscribe, to.get(), depth,
								overflow, last))
	{
	}

	cow_subscription *get() const
	{
		return detail::present(handle_.get());
	}

	/* An end is reported once. The next call waits for a new publisher. */
	[[nodiscard]] item receive(timeout limit = forever) const
	{
		return detail::receive(cow_subscription_receive, get(), limit,
				       [&] { return stat().cut_short; });
	}

	cow_subscription_info stat() const
	{
		return detail::result_of<cow_subscription_info>(cow_subscription_stat, get());
	}

	cowshm::watch watch() const
	{
		return cowshm::watch(detail::result_of<cow_watch *>(cow_subscription_watch, get()));
	}

private:
	detail::owner<cow_subscription, cow_subscription_close> handle_;
};

} // namespace cowshm

#endif
