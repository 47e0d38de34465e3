#include "fsd/fuse/poll_policy.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

namespace xsync::fuse {
namespace {

constexpr uint32_t kMaxCredit = 4;
constexpr std::chrono::milliseconds kLookInterval{4};

uint32_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

}  // namespace

PollPolicy::PollPolicy(Clock::duration longest)
    : longest_(longest), cores_(usable_cores()), load_(open("/proc/loadavg", O_RDONLY | O_CLOEXEC)) {}

PollPolicy::Clock::duration PollPolicy::allowance(Clock::time_point now) {
  if (credit_ == 0 || cores_ == 1) return {};
  if (now >= next_look_) {
    spare_core_ = has_spare_core();
    next_look_ = now + kLookInterval;
  }
  return spare_core_ ? longest_ : Clock::duration{};
}

void PollPolicy::note_gap(Clock::duration gap) {
  credit_ = gap <= longest_ ? std::min(credit_ + 1, kMaxCredit) : std::max(credit_, 1U) - 1;
}

// In "0.20 0.18 0.12 2/80 11206", 2 threads are runnable now, this one among them.
bool PollPolicy::has_spare_core() const {
  std::array<char, 128> buffer{};
  const ssize_t size = pread(load_.get(), buffer.data(), buffer.size(), 0);
  std::string_view text(buffer.data(), std::max<ssize_t>(size, 0));
  text = text.substr(0, text.find('/'));
  text.remove_prefix(text.rfind(' ') + 1);
  uint32_t runnable = 0;
  return std::from_chars(text.begin(), text.end(), runnable).ec == std::errc{} && runnable <= cores_;
}

}  // namespace xsync::fuse
