#include "bpf/compat/warden.h"

#include <fcntl.h>
#include <linux/audit.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <thread>

#include "bpf/compat/judge.h"
#include "bpf/compat/link.h"
#include "bpf/compat/rewind.h"

namespace xsync::tracker {
namespace {

// From Linux 6.6: the warden and the caller hand the processor to each other.
constexpr unsigned long kSetListenerFlags = SECCOMP_IOW(4, __u64);
constexpr uint64_t kSyncWakeUp = 1;

struct WardedMount {
  dev_t device;
  Fd link;  // invalid once the mount has gone
  std::vector<Fd> tools;
  uint64_t durable = 0;
  uint64_t wanted = 0;
};

struct HeldCall {
  uint64_t id;
  uint32_t thread;
  std::vector<uint64_t> txns;  // one for each mount; 0 once it is durable
};

// Returns the daemon's descriptors, or none if it refuses. A daemon that dies first is followed by another.
std::vector<Fd> await_greeting(WardedMount& mount) {
  for (; mount.link; mount.link = connect_to_mount(mount.device)) {
    std::optional<Parcel> greeting = receive_parcel(mount.link.get());
    if (!greeting) continue;
    if (greeting->word == kLinkVersion && greeting->descriptors.size() > kFirstRestartLink)
      return std::move(greeting->descriptors);
    break;
  }
  mount.link.reset();
  return {};
}

class Warden {
 public:
  Warden(std::vector<WardedMount> mounts, Fd listener) : mounts_(std::move(mounts)), listener_(std::move(listener)) {
    ioctl(listener_.get(), kSetListenerFlags, kSyncWakeUp);
    std::vector<Fd>& tools = mounts_.front().tools;
    std::move(tools.begin() + kBrokenCallsMap, tools.end(), std::back_inserter(restart_tools_));
    for (WardedMount& mount : mounts_) mount.tools.resize(kBrokenCallsMap);
  }

  // One thread's work.
  [[noreturn]] void take_calls(uint32_t first_thread, uint32_t space_flags) {
    for (;;) {
      seccomp_notif call{};
      if (ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
      const std::scoped_lock lock(mutex_);
      judge_.open_case(call);
      if (call.pid == first_thread && call.data.nr == SYS_close) {
        first_thread = 0;
        for (const WardedMount& mount : mounts_) {
          if (mount.link) judge_.enrol(mount.tools[kJudgeProgram].get(), space_flags);
        }
        answer(call.id, 0);
      } else if (call.data.nr == SYS_rt_sigreturn && call.data.arch == AUDIT_ARCH_X86_64) {
        rewind_broken_call(restart_tools_.front().get(), static_cast<pid_t>(call.pid));
        answer(call.id, 0);
      } else {
        hold_or_answer(call);
      }
    }
  }

  // The other's. Returns once the last process of the tree has gone.
  void follow_mounts() {
    for (;;) {
      std::vector<pollfd> sources;
      for (const WardedMount& mount : mounts_) sources.push_back({mount.link.get(), POLLIN, 0});
      sources.push_back({listener_.get(), 0, 0});
      poll(sources.data(), sources.size(), -1);
      if ((sources.back().revents & POLLHUP) != 0) break;
      for (size_t i = 0; i < mounts_.size(); ++i) {
        if (sources[i].revents != 0) hear_from(mounts_[i]);
      }
    }
    const std::scoped_lock lock(mutex_);
    for (WardedMount& mount : mounts_) mount.durable = UINT64_MAX;  // takes the dead off the record of holds
    std::erase_if(held_, [this](HeldCall& call) { return settle(call); });
  }

 private:
  void answer(uint64_t id, int error) const {
    seccomp_notif_resp response{
        .id = id, .error = -error, .flags = error == 0 ? uint32_t{SECCOMP_USER_NOTIF_FLAG_CONTINUE} : 0};
    ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_SEND, &response);
  }

  void hold_or_answer(const seccomp_notif& notice) {
    HeldCall call{notice.id, notice.pid};
    for (size_t i = 0; i < mounts_.size(); ++i) {
      WardedMount& mount = mounts_[i];
      const uint64_t txn = mount.tools.empty() ? 0 : judge_.verdict(mount.tools[kJudgeProgram].get());
      if (txn == 0) continue;
      call.txns.resize(mounts_.size());
      call.txns[i] = txn;
      if (txn > mount.wanted) send_parcel(mount.link.get(), mount.wanted = txn);
    }
    if (!settle(call)) held_.push_back(std::move(call));
  }

  // Answers the call if it waits for nothing more. If a mount has gone without its transaction, the call never runs.
  bool settle(HeldCall& call) {
    bool waits = false;
    for (size_t i = 0; i < call.txns.size(); ++i) {
      const WardedMount& mount = mounts_[i];
      if (call.txns[i] == 0) continue;
      if (call.txns[i] > mount.durable && mount.link) {
        waits = true;
        continue;
      }
      if (!mount.tools.empty()) Judge::release(mount.tools[kReleaseProgram].get(), call.thread);
      if (std::exchange(call.txns[i], 0) > mount.durable) return end_caller(call), true;
    }
    if (!waits) answer(call.id, 0);
    return !waits;
  }

  void end_caller(HeldCall& call) const {
    if (ioctl(listener_.get(), SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0)
      kill(static_cast<pid_t>(call.thread), SIGKILL);
    answer(call.id, EIO);
  }

  void hear_from(WardedMount& mount) {
    const std::optional<Parcel> news = receive_parcel(mount.link.get());
    WardedMount successor{mount.device};
    if (!news) {
      successor.link = connect_to_mount(mount.device);
      successor.tools = await_greeting(successor);
      if (successor.link && !is_same_program(successor, mount)) successor.link.reset();
    }
    const std::scoped_lock lock(mutex_);
    if (news) {
      mount.durable = news->word;
    } else {
      mount.link = std::move(successor.link);
      mount.link ? static_cast<void>(send_parcel(mount.link.get(), mount.wanted)) : note_last_word(mount);
    }
    std::erase_if(held_, [this](HeldCall& call) { return settle(call); });
    // What is never durable keeps the policy in force, so that its dependents are ended and not let go.
    if (!mount.link && Judge::progress(mount.tools[kReleaseProgram].get()).is_settled) mount.tools.clear();
  }

  static void note_last_word(WardedMount& mount) {
    mount.durable = Judge::progress(mount.tools[kReleaseProgram].get()).durable;
  }

  // A new mount may have the device number of an old one.
  static bool is_same_program(const WardedMount& a, const WardedMount& b) {
    return Judge::program_id(a.tools[kJudgeProgram].get()) == Judge::program_id(b.tools[kJudgeProgram].get());
  }

  std::mutex mutex_;  // guards all below. Only follow_mounts() changes a link, so it may read them without.
  std::vector<WardedMount> mounts_;
  Fd listener_;
  std::vector<Fd> restart_tools_;  // the map, then the links
  std::vector<HeldCall> held_;     // at most one for each thread of the tree
  Judge judge_;
};

// The tree cannot go on without its warden, so neither the OOM killer nor a service manager's SIGTERM may end it first.
void outlive_the_tree() {
  prctl(PR_SET_NAME, "xsync:warden");
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  const Fd score(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  static_cast<void>(write_all(score.get(), "-1000"));
}

}  // namespace

void run_warden(Fd link) {
  outlive_the_tree();
  std::vector<WardedMount> mounts;
  for (auto& [device, connection] : connect_to_mounts()) {
    WardedMount mount{device, std::move(connection)};
    mount.tools = await_greeting(mount);
    if (mount.link) mounts.push_back(std::move(mount));
  }
  send_parcel(link.get(), mounts.size());
  std::optional<Parcel> first = receive_parcel(link.get());
  if (!first || first->descriptors.size() != 1 || mounts.empty()) return;
  link.reset();

  Warden warden(std::move(mounts), std::move(first->descriptors[0]));
  // Nothing can wake this thread once the tree has gone, so it ends with the process.
  std::thread(&Warden::take_calls, &warden, static_cast<uint32_t>(first->word), first->word >> 32U).detach();
  warden.follow_mounts();
  _exit(0);
}

}  // namespace xsync::tracker
