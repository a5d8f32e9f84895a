#pragma once

#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace vreid {

// Calls work(job, thread) for each job below `jobs`, on up to `threads` threads including this one.
template <class Work>
void parallel_for(int64_t jobs, int threads, const Work& work) {
  std::atomic<int64_t> next{0};
  const auto loop = [&](int thread) {
    for (int64_t job; (job = next++) < jobs;) work(job, thread);
  };
  std::vector<std::future<void>> others;
  for (int thread = 1; thread < threads && thread < jobs; ++thread)
    others.push_back(std::async(std::launch::async, loop, thread));
  loop(0);
  for (auto& other : others) other.get();
}

}  // namespace vreid
