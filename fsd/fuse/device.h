// The daemon's end of /dev/fuse: taking requests, sending answers, and waiting in between.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "bpf/interface/tracking.h"
#include "fsd/fuse/poll_policy.h"
#include "libxsync/base/fd.h"
#include "libxsync/base/types.h"

namespace xsync::fuse {

class Device {
 public:
  enum class Event { kRequest, kWoken, kUnmounted };
  struct Received {
    Event event;
    size_t size_bytes = 0;
  };

  // Borrows `fd` and `tracking`.
  Device(int fd, uint32_t poll_us, tracker::Tracking& tracking);

  int fd() const { return fd_; }

  // Waits for a request or a wake(). If there is a core to poll on, it first does a few microseconds of `spare_work`.
  // Throws a Failure if the device fails.
  Received receive(std::span<char> buffer, const std::function<void()>& spare_work);

  // The caller of receive() wakes as a real-time thread. That ends by itself if it polls, or goes on without sleeping.
  void end_urgency();

  // Whether no request waits to be read. If one does, receive() will return even if its caller withdraws it.
  bool is_empty();

  // Safe on any thread and in a signal handler.
  void wake();
  // Makes receive() report a wake-up while `fd` is readable. It is borrowed.
  void wake_when_readable(int fd) { watched_fd_ = fd; }

  // Makes the kernel ask again for the inode's attributes. It takes no lock that a request may hold.
  void expire_attributes(Ino ino) const;

  // Makes the kernel send again every request that was read and not answered.
  void ask_to_resend() const;

  // Whether this request has been read and not answered.
  bool awaits_answer(uint64_t unique) const;

 private:
  std::optional<Received> try_receive(std::span<char> buffer);
  void pause(std::optional<uint64_t> requests_sent) const;
  void sleep();

  int fd_;
  tracker::Tracking& tracking_;
  Fd wake_fd_;
  int watched_fd_ = -1;
  bool expects_request_ = false;
  std::atomic<bool> woken_ = false;
  PollPolicy polling_;
  std::optional<PollPolicy::Clock::time_point> urgent_until_;
  bool has_slept_ = true;  // false if the last sleep() returned at once
};

}  // namespace xsync::fuse
