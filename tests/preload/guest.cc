// SPDX-License-Identifier: LGPL-2.1-or-later
// An ordinary program that knows nothing of cowshm. It exits with 0 if its memory behaves.
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <malloc.h>
#include <memory>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr size_t MIB = 1 << 20;

struct alignas(8192) Aligned {
	char bytes[3 * MIB];
};

static bool all(const char *data, size_t size, char value)
{
	return std::all_of(data, data + size, [=](char byte) { return byte == value; });
}

static void use_the_heap()
{
	auto aligned = std::make_unique<Aligned>();
	std::vector<char> vector(4 * MIB, 1);
	char *data = static_cast<char *>(calloc(1, 100));

	assert(reinterpret_cast<uintptr_t>(aligned.get()) % alignof(Aligned) == 0);
	for (size_t size : { 3 * MIB, 9 * MIB, size_t{ 4096 }, 5 * MIB }) {
		data = static_cast<char *>(realloc(data, size));
		assert(data && all(data, 100, 0) && malloc_usable_size(data) >= size);
	}
	vector.resize(9 * MIB, 1);
	// Past what any allocator can give, and so past what is diverted.
	volatile size_t huge = SIZE_MAX / 4;
	assert(!operator new(huge, std::nothrow));
	pid_t child = fork();
	if (!child) {
		memset(data, 2, 5 * MIB);
		std::fill(vector.begin(), vector.end(), 2);
		_exit(0);
	}
	int status = -1;
	waitpid(child, &status, 0);
	assert(status == 0 && all(data, 100, 0) && all(vector.data(), vector.size(), 1));
	free(data);
}

// Each library has a large thread-local array, which the dynamic linker allocates and frees.
static void use_libraries(char **paths)
{
	std::vector<void *> libraries;

	for (; *paths; paths++) {
		libraries.push_back(dlopen(*paths, RTLD_NOW));
		assert(libraries.back());
		auto touch = reinterpret_cast<int (*)()>(dlsym(libraries.back(), "touch"));
		assert(touch() == 1 && touch() == 2);
		free(malloc(3 * MIB));
		if (libraries.size() % 3 == 0)
			dlclose(libraries.back());
	}
}

int main(int, char **argv)
{
	assert(!dlerror());
	use_the_heap();
	std::thread(use_the_heap).join();
	std::thread(use_libraries, argv + 1).join();
}
