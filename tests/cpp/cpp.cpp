/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* <cowshm.hpp>, as a C++ program uses it. It is one file, since each takes seconds to compile. */
#include <cowshm.hpp>

#include <criterion/criterion.h>
#include <csignal>
#include <poll.h>
#include <sys/time.h>

extern "C" {
#define _Noreturn __attribute__((noreturn))
#include "support/support.h"
}

using namespace cowshm;
using namespace std::chrono_literals;

/* @statement throws that errno, with @words in its text. */
#define THROWS(statement, number, words)                                                 \
	try {                                                                            \
		static_cast<void>(statement);                                            \
		CHECK(!"threw");                                                         \
	} catch (const error &thrown) {                                                  \
		EQUAL(thrown.code().value(), number);                                    \
		CHECK(std::string_view(thrown.what()).find(words) != std::string::npos); \
	}

static std::optional<region> opened;
static cow_region *raw;

static void open_region()
{
	raw = t_region(64 * MIB);
	opened = region::from_fd(cow_region_fd(raw));
}

/* Fails if a test has leaked a handle. */
static void close_region()
{
	for (const std::string &name : names(*opened))
		CHECK(unpublish(*opened, name));
	opened.reset();
	t_region_done(raw);
}

static const region &here()
{
	return *opened;
}

static buffer filled(size_t size, uint64_t seed)
{
	return buffer::adopt(t_buffer(raw, size, 0, seed));
}

static bool holds(const buffer &value, uint64_t seed)
{
	return value.size() && t_filled(value.data().data(), value.size(), seed);
}

static void fill(span<std::byte> out, uint64_t seed)
{
	t_fill(out.data(), out.size(), seed);
}

/* 0, 1, 2... */
static tensor counting(list_of<int64_t> shape)
{
	tensor made = tensor::for_overwrite(here(), COW_FLOAT32, shape);

	made.write<float>([](span<float> out) {
		for (size_t i = 0; i < out.size(); i++)
			out[i] = i;
	});
	return made;
}

static bool equal(const tensor &value, list_of<float> expected)
{
	tensor dense = value.contiguous();
	span<const float> got = dense.data<float>();

	return std::equal(got.begin(), got.end(), expected.begin(), expected.end());
}

static bool fires(const watch &waiting, int ms = 10000)
{
	pollfd entry = { waiting.fd(), POLLIN, 0 };

	return poll(&entry, 1, ms) == 1;
}

template <class Buffer, class = void> constexpr bool readable = false;
template <class Buffer>
constexpr bool readable<Buffer, std::void_t<decltype(std::declval<Buffer>().data())>> = true;
template <class Buffer, class = void> constexpr bool mappable = false;
template <class Buffer>
constexpr bool mappable<Buffer, std::void_t<decltype(std::declval<Buffer>().map())>> = true;

static_assert(readable<const buffer &> && !readable<buffer> && !readable<tensor>);
static_assert(mappable<buffer &> && !mappable<buffer> && !mappable<const buffer &>);
static_assert(std::is_nothrow_move_constructible_v<tensor> &&
	      std::is_nothrow_move_assignable_v<tensor> &&
	      std::is_nothrow_move_constructible_v<queue> && !std::is_copy_constructible_v<queue>);
static_assert(!std::is_convertible_v<span<const int>, span<int>>);
static_assert(dtype_of<int8_t> == COW_INT8 && dtype_of<uint16_t> == COW_UINT16 &&
	      dtype_of<int> == COW_INT32 && dtype_of<unsigned long long> == COW_UINT64 &&
	      dtype_of<bool> == COW_BOOL && !dtype_of<long double>);
static_assert(timeout(1us).ms() == 1 && timeout(2s).ms() == 2000 && timeout(-5ms).ms() == 0 &&
	      timeout(std::chrono::nanoseconds::max()).ms() == -1 && forever.ms() == -1);
#ifdef __cpp_lib_span
static_assert(std::is_convertible_v<span<float>, std::span<float>> &&
	      std::is_convertible_v<span<float>, std::span<const float>> &&
	      std::is_convertible_v<std::span<float>, span<const float>> &&
	      std::is_convertible_v<std::span<const int64_t>, list_of<int64_t>> &&
	      std::ranges::contiguous_range<span<float>>);
#endif

/* One is mapped by copying, and one by pages. */
static const size_t sizes[] = { 1000, MIB };

TestSuite(cpp, .init = open_region, .fini = close_region, .timeout = 60);

Test(cpp, a_copy_is_lazy_and_sees_no_later_write)
{
	for (size_t size : sizes) {
		buffer first = filled(size, 1), second = first, third;

		third = first;
		CHECK(second.data().data() == first.data().data() && first.is_lazy());
		first.write([](span<std::byte> out) { fill(out, 2); });
		fill(second.map(), 3);
		CHECK(holds(first, 2) && holds(second, 3) && holds(third, 1));
	}
}

Test(cpp, a_mapped_span_can_be_kept_through_copies_moves_and_sends)
{
	queue line(here(), "line", 2, COW_PRODUCER | COW_CONSUMER);

	for (size_t size : sizes) {
		buffer first = filled(size, 1);
		span<std::byte> kept = first.map();
		buffer copy = first, moved = std::move(first);

		fill(kept, 2);
		publish("name", moved);
		line.send(moved);
		ticket sent = make_ticket(moved);

		fill(kept, 3);
		CHECK(holds(copy, 1) && holds(moved, 3));
		CHECK(holds(lookup(here(), "name"), 2) && holds(line.receive().value, 2));
		CHECK(holds(redeem(here(), sent), 2));
	}
}

Test(cpp, a_buffer_is_not_shared_inside_its_write)
{
	tensor value = counting({ 4 });

	value.write<float>([&](span<float> out) {
		THROWS(tensor(value), EBUSY, "write()");
		THROWS(publish("name", value), EBUSY, "write()");
		THROWS(make_ticket(std::move(value)), EBUSY, "write()");
		THROWS(value.select(0, 1), EBUSY, "write()");
		THROWS(value.map(), EBUSY, "write()");
		THROWS(value.write([](auto) {}), EBUSY, "write()");
		out[0] = value.count();
	});
	CHECK(equal(value, { 4, 1, 2, 3 }));
	THROWS(value.write([](auto) { throw error(EIO, "mine"); }), EIO, "mine");
	CHECK(equal(value, { 4, 1, 2, 3 }));
}

Test(cpp, a_write_follows_its_buffer_through_a_move_and_survives_its_end)
{
	buffer first = filled(MIB, 1), second;

	first.write([&](span<std::byte> out) {
		second = std::move(first);
		THROWS(buffer(second), EBUSY, "write()");
		fill(out, 2);
	});
	CHECK(holds(buffer(second), 2));
	second.write([&](span<std::byte> out) {
		second = buffer();
		second = filled(MIB, 3); /* would get the same memory, if that were free */
		fill(out, 4);
	});
	CHECK(holds(buffer(second), 3));
}

Test(cpp, self_assignment_keeps_the_bytes_and_the_span)
{
	buffer value = filled(MIB, 1), &same = value;
	span<std::byte> kept = value.map();

	value = same;
	value = std::move(same);
	std::swap(value, same);
	CHECK(holds(value, 1));
	fill(kept, 2);
	CHECK(holds(value, 2));
}

/* NOLINTBEGIN(bugprone-use-after-move) */
Test(cpp, what_was_moved_from_is_empty)
{
	tensor value = counting({ 2 }), taken = std::move(value), copy = value;
	region attached = here(), other = std::move(attached);
	queue line(here(), "line", 1, COW_PRODUCER), next = std::move(line);

	CHECK(!value && !copy && !value.size() && value.data<float>().empty());
	THROWS(value.map(), EINVAL, "moved from");
	THROWS(value.shape(), EINVAL, "moved from");
	THROWS(next.send(value), EINVAL, "moved from");
	THROWS(line.send(taken), EINVAL, "moved from");
	THROWS(buffer(attached, 1), EINVAL, "moved from");
	value = taken;
	CHECK(equal(value, { 0, 1 }));
}

Test(cpp, a_buffer_that_was_not_taken_stays_the_callers)
{
	queue line(here(), "line", 1, COW_PRODUCER), reader(here(), "line", 0, COW_CONSUMER);
	buffer value = filled(MIB, 1);
	const void *address = value.data().data();

	CHECK(line.try_send(filled(1, 0)));
	CHECK(!line.try_send(std::move(value), 0, 1ms));
	THROWS(reader.send(std::move(value)), EPERM, "line");
	THROWS(make_ticket(std::move(value), 12345), ESTALE, "scope");
	THROWS(tensor(std::move(value)), EPROTOTYPE, "not a tensor");
	CHECK(holds(value, 1) && reader.receive());
	line.send(std::move(value), 7);
	item got = reader.receive();

	CHECK(!value && got.tag == 7);
	got.value.write([&](span<std::byte> out) { CHECK(out.data() == address); });
}
/* NOLINTEND(bugprone-use-after-move) */

Test(cpp, a_new_buffer_is_zero_and_a_full_budget_throws_or_is_waited_for)
{
	filled(40 * MIB, 1);
	buffer large(here(), 40 * MIB);

	CHECK(std::all_of(large.data<uint64_t>().begin(), large.data<uint64_t>().end(),
			  [](uint64_t word) { return !word; }));
	THROWS(buffer(here(), 40 * MIB), ENOSPC, here().name());
	THROWS(buffer(here(), 40 * MIB, 0, 1ms), ETIMEDOUT, "");
	CHECK(here().stat(COW_STAT_USED) >= 40 * MIB);
}

Test(cpp, a_span_is_of_the_elements_or_is_refused)
{
	tensor matrix = counting({ 2, 3 }), row = matrix.select(0, 1), empty = counting({ 0, 3 });
	buffer turned = matrix.permute({ 1, 0 }), odd = filled(64, 1).slice(1, 8);
	buffer part = filled(6, 1);

	CHECK(row.data<float>().size() == 3 && row.data<float>()[0] == 3 && empty.map().empty());
	row.map<float>()[0] = 9;
	CHECK(equal(row, { 9, 4, 5 }) && equal(matrix, { 0, 1, 2, 3, 4, 5 }));
	THROWS(matrix.data<int32_t>(), EPROTOTYPE, "float32");
	THROWS(turned.data<float>(), ENOTSUP, "contiguous()");
	THROWS(turned.map(), ENOTSUP, "contiguous()");
	THROWS(odd.data<int>(), EINVAL, "aligned");
	THROWS(part.data<int>(), EINVAL, "whole");
}

Test(cpp, tensors_have_views_and_conversions)
{
	tensor matrix = counting(std::vector<int64_t>{ 2, 3 });
	tensor wide = matrix.convert(COW_FLOAT64, 2), scalar(here(), COW_INT32, {});

	CHECK(equal(matrix.permute({ 1, 0 }), { 0, 3, 1, 4, 2, 5 }));
	CHECK(equal(matrix.slice(1, 2, 2, -2), { 2, 0, 5, 3 }));
	CHECK((matrix.reshape({ 3, -1 }).shape() == std::vector<int64_t>{ 3, 2 }));
	CHECK(wide.dtype() == COW_FLOAT64 && wide.data<double>()[5] == 10);
	CHECK(scalar.shape().empty() && scalar.data<int32_t>().size() == 1);
	THROWS(matrix.permute({ 0 }), EINVAL, "axes");
	THROWS(counting(std::vector<int64_t>(17, 1)), EINVAL, "17");
}

Test(cpp, a_checkpoint_goes_through_a_name_and_a_file)
{
	std::string path = "/tmp/cowshm-cpp-" + std::to_string(getpid()) + ".safetensors";
	checkpoint::pairs about = { { "step", "7" } };

	publish("model",
		checkpoint(here(), { { "w", counting({ 2 }) }, { "b", counting({ 3 }) } }, about));
	save(lookup(here(), "model"), path);
	checkpoint model(load(here(), path));

	OK(unlink(path.c_str()));
	tensor bias = model.at("b");

	bias.map<float>()[0] = 5;
	CHECK((model.names() == std::vector<std::string>{ "w", "b" }) && model.metadata() == about);
	CHECK(equal(model.at("b"), { 0, 1, 2 }) && model.contains("w") && !model.contains("x"));
	THROWS(model.at("x"), ENOENT, "no tensor");
	THROWS(checkpoint(bias), EPROTOTYPE, "tensor");
	THROWS(load(here(), path), ENOENT, path);
}

Test(cpp, a_name_is_taken_whole)
{
	publish(std::string_view("ab", 1), filled(8, 1));
	CHECK(names(here()) == std::vector<std::string>{ "a" });
	THROWS(lookup(here(), std::string("a\0b", 3)), EINVAL, "NUL");
	CHECK(unpublish(here(), "a") && !unpublish(here(), "a"));
	THROWS(lookup(here(), "a"), ENOENT, "'a'");
}

Test(cpp, a_creator_that_throws_leaves_the_name_to_the_next)
{
	auto failing = []() -> buffer {
		throw error(EINTR, "mine");
	};

	THROWS(lookup_or_create(here(), "name", failing), EINTR, "mine");
	THROWS(lookup_or_create(here(), "name", [] { return buffer(); }), EINVAL, "empty");
	CHECK(lookup_or_create(
		here(), "name", [] { return counting({ 2 }); }, no_wait));
	CHECK(equal(tensor(lookup_or_create(here(), "name", failing)), { 0, 1 }));
}

Test(cpp, a_scope_cancels_its_tickets_but_not_from_a_child)
{
	std::optional<scope> epoch(std::in_place, here());
	ticket first = make_ticket(filled(8, 1), epoch->id());
	ticket second = make_ticket(filled(8, 2), epoch->id());
	ticket third = make_ticket(filled(8, 3));
	pid_t child;

	IN_CHILD (child)
		epoch.reset();
	t_join(child);
	scope moved = std::move(*epoch);

	epoch.reset();
	CHECK(holds(redeem(here(), first), 1));
	moved = scope(here());
	THROWS(redeem(here(), second), ESTALE, "");
	CHECK(cancel(here(), third) && !cancel(here(), third));
}

Test(cpp, a_stream_ends_unless_an_exception_cuts_it_short)
{
	queue reader(here(), "line", 2, COW_CONSUMER);
	subscription listener(topic(here(), "news", 2), 2);
	auto produce = [](bool fail) {
		queue line(here(), "line", 0, COW_PRODUCER);
		topic news(here(), "news", 0, COW_PUBLISHER);

		line.send(filled(8, 1));
		news.send(filled(8, 2));
		if (fail)
			throw error(EIO, "mine");
	};
	item nothing = reader.receive(no_wait);

	CHECK(!nothing && !nothing.ended);
	produce(false);
	CHECK(holds(reader.receive().value, 1) && reader.receive().ended);
	CHECK(holds(listener.receive().value, 2) && listener.receive().ended);
	THROWS(produce(true), EIO, "mine");
	CHECK(holds(reader.receive().value, 1) && holds(listener.receive().value, 2));
	THROWS(reader.receive(), EPIPE, "cut short");
	THROWS(listener.receive(), EPIPE, "cut short");
}

Test(cpp, a_signal_neither_ends_a_wait_nor_prolongs_it)
{
	queue reader(here(), "line", 1, COW_CONSUMER);
	struct sigaction action = {};
	itimerval often = { { 0, 2000 }, { 0, 2000 } }, never = {};
	auto start = std::chrono::steady_clock::now();

	action.sa_handler = [](int) {
	};
	OK(sigaction(SIGALRM, &action, nullptr));
	OK(setitimer(ITIMER_REAL, &often, nullptr));
	CHECK(!reader.receive(50ms));
	OK(setitimer(ITIMER_REAL, &never, nullptr));
	CHECK(std::chrono::steady_clock::now() - start >= 50ms);
}

Test(cpp, subscribers_write_to_their_own_copies)
{
	topic news(here(), "news", 4, COW_PUBLISHER);

	news.set_history(1);
	news.send(filled(MIB, 1), 1);
	subscription all(news, 4, COW_WAIT, 1), latest(news, 1, COW_DROP_OLDEST, 1);

	news.send(filled(MIB, 2), 2);
	item mine = latest.receive();

	fill(mine.value.map(), 3);
	CHECK(mine.tag == 2 && latest.stat().dropped == 1 && news.stat().subscribers == 2);
	CHECK(holds(all.receive().value, 1) && holds(all.receive().value, 2));
}

Test(cpp, descriptors_fire_for_items_and_for_room)
{
	queue line(here(), "line", 1, COW_PRODUCER | COW_CONSUMER);
	topic news(here(), "news", 1, COW_PUBLISHER);
	subscription listener(news, 1);
	watch items[] = { line.watch(COW_CONSUMER), listener.watch() };

	CHECK(!fires(items[0], 0) && !fires(items[1], 0));
	line.send(filled(8, 1));
	news.send(filled(8, 1));
	watch room[] = { line.watch(COW_PRODUCER), news.watch() };

	CHECK(fires(items[0]) && fires(items[1]) && !fires(room[0], 0) && !fires(room[1], 0));
	CHECK(line.receive(no_wait) && listener.receive(no_wait));
	items[0].arm();
	CHECK(fires(room[0]) && fires(room[1]) && !fires(items[0], 0));
}

Test(cpp, a_watch_on_a_name_follows_what_was_seen_through_a_move)
{
	std::optional<versions> first(std::in_place, here(), "name");
	watch newer = first->watch();
	versions moved = std::move(*first);

	first.reset();
	CHECK(!moved.next(no_wait) && !fires(newer, 0));
	publish("name", filled(8, 1));
	CHECK(fires(newer) && holds(moved.next(), 1) && moved.seen());
	newer.arm();
	CHECK(!fires(newer, 0) && !moved.next(1ms));
}

Test(cpp, pending_counts_make_a_node_ready_once)
{
	pending_layout layout;
	cow_node join = layout.add(3, 3), parts = layout.add_claimable(1);
	pending made(here(), "graph", layout), set(here(), "graph");
	watch ready = set.watch({ join, parts });

	CHECK(made.decrement(join).pending == 2 && made.activate(join, true).dead == 1);
	CHECK(!set.wait(join, COW_NODE_READY, no_wait) && !set.try_start(join) && !fires(ready, 0));
	CHECK(made.increment_dead(join).dead == 2 && made.mark_live(join).became_ready);
	CHECK(fires(ready) && set.wait(join)->dead == 2);
	CHECK(set.try_start(join) && !made.try_start(join));
	set.complete(join);
	EQUAL(made.counts(join).state, COW_NODE_COMPLETED);
	set.set(join, 1);
	EQUAL(made.counts(join).pending, 1);
	set.claim(parts, 0);
	EQUAL(made.input_state(parts, 0), COW_INPUT_CLAIMED);
	CHECK(set.deliver(parts, 0).became_ready);
	THROWS(set.counts(set.nodes()), ERANGE, "graph");
	EQUAL(pending(here(), std::nullopt, layout).nodes(), 2);
}
