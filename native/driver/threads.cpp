#include "driver/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace tensordist {
namespace {

// The entry point of the OpenMP runtime that torch has loaded. Its idle threads spin for a while after each
// operation, so a second pool would compete with them for the cores.
void (*openmp_parallel)(void (*)(void*), void*, unsigned threads, unsigned flags) = nullptr;

struct Queue {
    const std::function<void(int)>& task;
    int count;
    std::atomic<int> next{0};
};

void drain(void* shared) {
    Queue& queue = *static_cast<Queue*>(shared);
    for (int index = queue.next++; index < queue.count; index = queue.next++) queue.task(index);
}

}  // namespace

void find_thread_pool() {
    openmp_parallel = reinterpret_cast<decltype(openmp_parallel)>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
    // A forked child has none of the pool's threads, and would wait for them for ever.
    pthread_atfork(nullptr, nullptr, [] { openmp_parallel = nullptr; });
}

void run_tasks(int count, int threads, const std::function<void(int)>& task) {
    Queue queue{task, count};
    if (count == 1) return drain(&queue);
    // A smaller team than torch's would make the runtime end threads, and start them again for torch.
    if (openmp_parallel) return openmp_parallel(drain, &queue, static_cast<unsigned>(threads), 0);
    std::vector<std::thread> others;
    try {
        for (int index = 1; index < count; ++index) others.emplace_back(drain, &queue);
    } catch (const std::exception&) {
        // The threads that did start take the remaining tasks.
    }
    drain(&queue);
    for (std::thread& other : others) other.join();
}

}  // namespace tensordist
