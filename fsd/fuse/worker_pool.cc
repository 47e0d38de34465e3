#include "fsd/fuse/worker_pool.h"

#include <pthread.h>
#include <sys/resource.h>

#include <system_error>
#include <utility>

namespace xsync::fuse {

WorkerPool::WorkerPool(const char* thread_name, size_t max_threads, std::function<void()> on_finished)
    : thread_name_(thread_name), max_threads_(max_threads), on_finished_(std::move(on_finished)) {
  start_worker();
}

WorkerPool::~WorkerPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::submit(std::function<void()> work, std::function<void()> then) {
  ++uncollected_;
  std::unique_lock lock(mutex_);
  waiting_.push_back({std::move(work), std::move(then)});
  const bool all_busy = waiting_.size() > idle_threads_;
  lock.unlock();
  has_work_.notify_one();
  try {
    if (all_busy && threads_.size() < max_threads_) start_worker();
  } catch (const std::system_error&) {
    return;  // at a limit on threads, the work waits for those that there are
  }
}

void WorkerPool::collect() {
  if (uncollected_ == 0) return;
  std::unique_lock lock(mutex_);
  const std::vector<Job> finished = std::exchange(finished_, {});
  lock.unlock();
  uncollected_ -= finished.size();
  for (const Job& job : finished) job.then();
}

void WorkerPool::drain() {
  while (uncollected_ != 0) {
    std::unique_lock lock(mutex_);
    has_finished_.wait(lock, [&] { return !finished_.empty(); });
    lock.unlock();
    collect();
  }
}

void WorkerPool::start_worker() {
  threads_.emplace_back([this, niceness = ::getpriority(PRIO_PROCESS, 0)] {
    ::setpriority(PRIO_PROCESS, 0, niceness);  // it is not inherited from a thread that has been urgent
    run_worker();
  });
}

void WorkerPool::run_worker() {
  ::pthread_setname_np(::pthread_self(), thread_name_);
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_threads_;
    has_work_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
    --idle_threads_;
    if (stopping_) return;
    Job job = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    job.work();
    lock.lock();
    finished_.push_back(std::move(job));
    lock.unlock();
    has_finished_.notify_one();
    on_finished_();
    lock.lock();
  }
}

}  // namespace xsync::fuse
