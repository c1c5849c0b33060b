/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Between processes: tickets, scopes and names. Include <cowshm.hpp>. */
#ifndef COWSHM_SHARE_HPP
#define COWSHM_SHARE_HPP

#include <unistd.h>
#include <vector>

#include <cowshm/buffer.hpp>
#include <cowshm/watch.hpp>

namespace cowshm
{

using ticket = cow_ticket;

/* Its end cancels the tickets issued in it. A forked child's copy leaves them alone. */
class scope
{
public:
	explicit scope(region in)
		: in_(std::move(in)), id_(detail::result_of<uint64_t>(cow_scope_open, in_.get()))
	{
	}

	scope(scope &&other) noexcept
		: in_(std::move(other.in_)), id_(std::exchange(other.id_, 0)),
		  opener_(other.opener_)
	{
	}

	scope &operator=(scope other) noexcept
	{
		std::swap(in_, other.in_);
		std::swap(id_, other.id_);
		std::swap(opener_, other.opener_);
		return *this;
	}

	~scope()
	{
		if (id_ && opener_ == getpid())
			cow_scope_close(in_.get(), id_);
	}

	/* For make_ticket(), in any member. */
	uint64_t id() const
	{
		return *detail::present(id_ ? &id_ : nullptr);
	}

private:
	region in_;
	uint64_t id_;
	pid_t opener_ = getpid();
};

[[nodiscard]] inline ticket make_ticket(const buffer &value, uint64_t scope_id = 0)
{
	return detail::result_of<ticket>(cow_export, value.get(), scope_id);
}

/* The receiver can then be the sole holder. If this throws, @value is still the caller's. */
[[nodiscard]] inline ticket make_ticket(buffer &&value, uint64_t scope_id = 0)
{
	auto made = detail::result_of<ticket>(cow_give, value.get(), scope_id);

	static_cast<void>(value.detach());
	return made;
}

inline buffer redeem(const region &in, const ticket &which)
{
	return buffer::from(cow_import, in.get(), &which);
}

/* False if it has been redeemed or cancelled. */
inline bool cancel(const region &in, const ticket &which)
{
	return detail::unless(ESTALE, cow_cancel(in.get(), &which));
}

inline void publish(std::string_view name, const buffer &value)
{
	check(cow_publish(value.get(), detail::text(name).c_str()));
}

inline buffer lookup(const region &in, std::string_view name)
{
	return buffer::from(cow_lookup, in.get(), detail::text(name).c_str());
}

/* @create() returns a buffer. What it throws reaches the caller, and a waiter takes over. */
template <class Create>
buffer lookup_or_create(const region &in, std::string_view name, Create create,
			timeout limit = forever)
{
	/* The library gives up its claim while the stack unwinds. */
	auto call = [](cow_region *, void *arg, cow_buf **out) {
		*out = buffer((*static_cast<Create *>(arg))()).detach();
		return 0;
	};
	cow_buf *found = nullptr;

	check(detail::wait(limit, [&](int ms) {
		return cow_lookup_or_create(in.get(), detail::text(name).c_str(), call, &create, ms,
					    &found);
	}));
	return buffer::adopt(found);
}

/* Takes away a name of any kind: a queue's or a topic's too. False if there is none. */
inline bool unpublish(const region &in, std::string_view name)
{
	return detail::unless(ENOENT, cow_unpublish(in.get(), detail::text(name).c_str()));
}

/* Of all kinds, in no order. */
inline std::vector<std::string> names(const region &in)
{
	std::vector<std::string> all;
	auto add = [](const cow_name_info *info, void *arg) {
		try {
			static_cast<std::vector<std::string> *>(arg)->emplace_back(info->name);
			return 0;
		} catch (const std::bad_alloc &) {
			return 1;
		}
	};

	if (check(cow_list(in.get(), add, &all)))
		throw std::bad_alloc();
	return all;
}

/* Follows a name: next() gives what it holds whenever that is newer than the last time. */
class versions
{
public:
	versions(region in, std::string_view name, uint64_t after = 0)
		: in_(std::move(in)), name_(detail::text(name)),
		  seen_(std::make_shared<uint64_t>(after))
	{
	}

	/* A copy would share what has been seen. */
	versions(versions &&) noexcept = default;
	versions &operator=(versions &&) noexcept = default;

	/* An empty buffer if the time runs out. */
	buffer next(timeout limit = forever)
	{
		cow_buf *found = nullptr;
		int result = detail::wait(limit, [&](int ms) {
			return cow_lookup_newer(in_.get(), name_.c_str(), seen_.get(), ms, &found);
		});

		return detail::unless(ETIMEDOUT, result) ? buffer::adopt(found) : buffer();
	}

	/* The version that next() last gave. */
	uint64_t seen() const
	{
		return *detail::present(seen_.get());
	}

	cowshm::watch watch() const
	{
		return cowshm::watch(detail::result_of<cow_watch *>(cow_name_watch, in_.get(),
								    name_.c_str(), seen_.get()),
				     seen_);
	}

private:
	region in_;
	std::string name_;
	std::shared_ptr<uint64_t> seen_;
};

} // namespace cowshm

#endif
