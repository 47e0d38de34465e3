#include "fsd/fuse/device.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "libxsync/base/failure.h"
#include "libxsync/base/urgency.h"
#include "libxsync/fuse/connection.h"
#include "libxsync/fuse/message.h"

namespace xsync::fuse {
namespace {

using Clock = PollPolicy::Clock;

// The tracker does not count a FORGET, and the caller that was just woken may be queued on this very core.
constexpr std::chrono::microseconds kLongestSpin{12};

// A stream of requests must not keep ordinary threads off this core.
constexpr std::chrono::milliseconds kLongestUrgentRun{2};
constexpr std::chrono::microseconds kShortestSleep{20};

// Leaves the core's resources to its other hardware thread.
void relax_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

Device::Device(int fd, uint32_t poll_us, tracker::Tracking& tracking)
    : fd_(fd),
      tracking_(tracking),
      wake_fd_(must(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")),
      polling_(std::chrono::microseconds(poll_us)) {
  must(fcntl(fd, F_SETFL, must(fcntl(fd, F_GETFL), "use the FUSE device") | O_NONBLOCK), "use the FUSE device");
}

Device::Received Device::receive(std::span<char> buffer, const std::function<void()>& spare_work) {
  if (urgent_until_ && Clock::now() > *urgent_until_) end_urgency();
  std::optional<uint64_t> requests_sent = tracking_.requests_sent();
  std::optional<Received> received = try_receive(buffer);
  if (std::exchange(expects_request_, false) || received) return received.value_or(Received{Event::kWoken});

  const Clock::time_point start = Clock::now();
  const Clock::time_point poll_until = start + polling_.allowance(start);
  if (poll_until > start) {
    end_urgency();
    spare_work();
  }
  while (!received) {
    const bool polls = Clock::now() < poll_until;
    tracking_.note_polling(polls);
    polls ? pause(requests_sent) : sleep();
    requests_sent = tracking_.requests_sent();
    received = try_receive(buffer);
  }
  polling_.note_gap(Clock::now() - start);
  return *received;
}

std::optional<Device::Received> Device::try_receive(std::span<char> buffer) {
  if (woken_.load(std::memory_order_relaxed) && woken_.exchange(false)) return Received{Event::kWoken};
  const ssize_t size = read(fd_, buffer.data(), buffer.size());
  if (size > 0) return Received{Event::kRequest, static_cast<size_t>(size)};
  if (size == 0 || errno == ENODEV || errno == ECONNABORTED) return Received{Event::kUnmounted};
  // ENOENT: the request was withdrawn as we read it.
  if (errno != EAGAIN && errno != EINTR && errno != ENOENT) fail_system("read the FUSE device", errno);
  return std::nullopt;
}

// Watching the tracker's count notices a request sooner than reading the device would, and keeps out of the sender's
// lock.
void Device::pause(std::optional<uint64_t> requests_sent) const {
  if (requests_sent != tracking_.requests_sent()) return;
  sched_yield();
  if (!requests_sent) return;
  const Clock::time_point end = Clock::now() + kLongestSpin;
  while (requests_sent == tracking_.requests_sent() && Clock::now() < end) relax_core();
}

void Device::end_urgency() {
  urgent_until_.reset();
  set_urgent(false);
}

void Device::sleep() {
  const Clock::time_point start = Clock::now();
  if (has_slept_) {
    set_urgent(true);
    urgent_until_ = start + kLongestUrgentRun;
  }
  std::array<pollfd, 3> fds{{{fd_, POLLIN, 0}, {wake_fd_.get(), POLLIN, 0}, {watched_fd_, POLLIN, 0}}};
  if (poll(fds.data(), fds.size(), -1) < 0 && errno != EINTR) fail_system("wait for the FUSE device", errno);
  const Clock::time_point end = Clock::now();
  has_slept_ = end - start >= kShortestSleep;
  if (has_slept_ && urgent_until_) urgent_until_ = end + kLongestUrgentRun;
  eventfd_t wakes = 0;
  if (fds[1].revents != 0 && eventfd_read(wake_fd_.get(), &wakes) == 0) woken_ = true;
  if (fds[2].revents != 0) woken_ = true;
}

bool Device::is_empty() {
  pollfd device{fd_, POLLIN, 0};
  expects_request_ = ::poll(&device, 1, 0) != 0;
  return !expects_request_;
}

void Device::wake() {
  woken_ = true;
  eventfd_write(wake_fd_.get(), 1);
}

void Device::expire_attributes(Ino ino) const {
  const fuse_notify_inval_inode_out attributes_only{.ino = raw(ino), .off = -1, .len = 0};
  notify(fd_, FUSE_NOTIFY_INVAL_INODE, bytes_of(attributes_only));
}

void Device::ask_to_resend() const {
  const int error = fuse::ask_to_resend(fd_);
  if (error != 0 && error != ENODEV && error != ENOENT) fail_system("have the kernel resend its requests", error);
}

bool Device::awaits_answer(uint64_t unique) const {
  // An empty answer to the request's INTERRUPT, whose number is one higher, does nothing but look the request up.
  return send_answer(fd_, unique | 1, 0) == 0;
}

}  // namespace xsync::fuse
