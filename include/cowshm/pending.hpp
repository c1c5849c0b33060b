/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Pending counts. Include <cowshm.hpp>. */
#ifndef COWSHM_PENDING_HPP
#define COWSHM_PENDING_HPP

#include <optional>

#include <cowshm/region.hpp>
#include <cowshm/span.hpp>
#include <cowshm/watch.hpp>

namespace cowshm
{

class pending_layout
{
public:
	pending_layout() : handle_(detail::result_of<cow_pending_layout *>(cow_pending_layout_new))
	{
	}

	cow_pending_layout *get() const
	{
		return detail::present(handle_.get());
	}

	cow_node add(uint32_t max_pending, uint32_t max_dead = 0)
	{
		return detail::result_of<cow_node>(cow_pending_layout_add, get(), max_pending,
						   max_dead);
	}

	cow_node add_claimable(uint32_t inputs)
	{
		return detail::result_of<cow_node>(cow_pending_layout_add_claimable, get(), inputs);
	}

private:
	detail::owner<cow_pending_layout, cow_pending_layout_free> handle_;
};

/* A handle on a set of counts, which all who open it share. */
class pending
{
public:
	pending() noexcept = default;

	/* Creates a set. One with no name is reached only through this object. */
	pending(const region &in, std::optional<std::string_view> name,
		const pending_layout &layout)
		: handle_(detail::result_of<cow_pending *>(
			  cow_pending_create, in.get(),
			  name ? detail::text(*name).c_str() : nullptr, layout.get()))
	{
	}

	/* Opens one. */
	pending(const region &in, std::string_view name)
		: handle_(detail::result_of<cow_pending *>(cow_pending_open, in.get(),
							   detail::text(name).c_str()))
	{
	}

	cow_pending *get() const
	{
		return detail::present(handle_.get());
	}

	uint32_t nodes() const
	{
		return cow_pending_nodes(get());
	}

	cow_counts counts(cow_node node) const
	{
		return detail::result_of<cow_counts>(cow_pending_get, get(), node);
	}

	void set(cow_node node, uint32_t inputs) const
	{
		check(cow_pending_set(get(), node, inputs));
	}

	cow_counts decrement(cow_node node, uint32_t by = 1) const
	{
		return detail::result_of<cow_counts>(cow_pending_decrement, get(), node, by);
	}

	cow_counts increment_dead(cow_node node) const
	{
		return detail::result_of<cow_counts>(cow_pending_increment_dead, get(), node);
	}

	cow_counts mark_live(cow_node node) const
	{
		return detail::result_of<cow_counts>(cow_pending_mark_live, get(), node);
	}

	cow_counts activate(cow_node node, bool dead = false) const
	{
		return detail::result_of<cow_counts>(cow_pending_activate, get(), node, dead);
	}

	/* False if the node is not ready, or another caller has started it. */
	[[nodiscard]] bool try_start(cow_node node) const
	{
		return detail::unless(EPERM, cow_pending_start(get(), node));
	}

	void complete(cow_node node) const
	{
		check(cow_pending_complete(get(), node));
	}

	void claim(cow_node node, uint32_t input) const
	{
		check(cow_pending_claim(get(), node, input));
	}

	cow_counts deliver(cow_node node, uint32_t input, bool dead = false) const
	{
		return detail::result_of<cow_counts>(cow_pending_deliver, get(), node, input, dead);
	}

	cow_input_state input_state(cow_node node, uint32_t input) const
	{
		return detail::result_of<cow_input_state>(cow_pending_input, get(), node, input);
	}

	/* Nothing if the time runs out. */
	std::optional<cow_counts> wait(cow_node node, cow_node_state state = COW_NODE_READY,
				       timeout limit = forever) const
	{
		cow_counts found{};
		int result = detail::wait(limit, [&](int ms) {
			return cow_pending_wait(get(), node, state, ms, &found);
		});

		return detail::unless(ETIMEDOUT, result) ? std::optional(found) : std::nullopt;
	}

	cowshm::watch watch(list_of<cow_node> any, cow_node_state state = COW_NODE_READY) const
	{
		return cowshm::watch(detail::result_of<cow_watch *>(cow_pending_watch, get(),
								    any.data(), any.size(), state));
	}

private:
	detail::owner<cow_pending, cow_pending_close> handle_;
};

} // namespace cowshm

#endif
