// Running the parts of one call at the same time.
#pragma once

#include <functional>

namespace tensordist {

// Call once, after torch has been imported.
void find_thread_pool();

// Calls `task(0)` to `task(count - 1)`, which must not throw, on up to `threads` threads.
void run_tasks(int count, int threads, const std::function<void(int)>& task);

}  // namespace tensordist
