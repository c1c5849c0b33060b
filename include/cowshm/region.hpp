/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Regions. Include <cowshm.hpp>. */
#ifndef COWSHM_REGION_HPP
#define COWSHM_REGION_HPP

#include <cowshm/base.hpp>

namespace cowshm
{

/* Copies stand for the same region. Whatever was made in it may outlive them all. */
class region
{
public:
	/* $COWSHM_REGION, else a fresh one. */
	region() : region(open(nullptr, 0, 0))
	{
	}

	explicit region(std::string_view name, std::size_t limit = 0, unsigned flags = 0)
		: region(open(detail::text(name).c_str(), limit, flags))
	{
	}

	/* Takes over one open of the C API. */
	static region adopt(cow_region *handle)
	{
		return region(std::shared_ptr<cow_region>(handle, cow_region_close));
	}

	static region from_fd(int fd, unsigned flags = 0)
	{
		return adopt(detail::result_of<cow_region *>(cow_region_open_fd, fd, flags));
	}

	/* False if there is no such region. */
	static bool remove(std::string_view name)
	{
		return detail::unless(ENOENT, cow_region_remove(detail::text(name).c_str()));
	}

	cow_region *get() const
	{
		return detail::present(handle_.get());
	}

	std::string name() const
	{
		return cow_region_name(get());
	}

	int fd() const
	{
		return check(cow_region_fd(get()));
	}

	uint64_t stat(cow_stat which) const
	{
		return detail::result_of<uint64_t>(cow_region_stat, get(), which);
	}

	void set(cow_setting which, uint64_t value) const
	{
		check(cow_region_set(get(), which, value));
	}

	void trim() const
	{
		check(cow_region_trim(get()));
	}

private:
	explicit region(std::shared_ptr<cow_region> handle) : handle_(std::move(handle))
	{
	}

	static region open(const char *name, std::size_t limit, unsigned flags)
	{
		return adopt(detail::result_of<cow_region *>(cow_region_open, name, limit, flags));
	}

	std::shared_ptr<cow_region> handle_;
};

} // namespace cowshm

#endif
