#include "bpf/reentry.h"

#include <bpf/libbpf.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <thread>

#include "bpf/programs.h"
#include "fsd/base/failure.h"
#include "fsd/base/fd.h"
// The generated skeleton names the types of the headers above.
#include "reentry.skel.h"

namespace xsync::tracker {
namespace {

bool move_to(int processor) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(processor, &only);
  return sched_setaffinity(0, sizeof only, &only) == 0;
}

// A page whose reader sleeps until wake(). Without userfaultfd it is an ordinary one, and only preemption can let the
// visitor in.
class SlowPage {
 public:
  SlowPage() {
    if (address_ == MAP_FAILED) fail_system("map a page", errno);
    uffdio_api api{.api = UFFD_API};
    uffdio_register missing{.range = {address(), bytes_}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults_.get(), UFFDIO_API, &api) == 0) ioctl(faults_.get(), UFFDIO_REGISTER, &missing);
  }
  SlowPage(const SlowPage&) = delete;
  ~SlowPage() { munmap(address_, bytes_); }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(address_); }
  void wake() { faults_.reset(); }

 private:
  const size_t bytes_ = getpagesize();
  void* const address_ = mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Fd faults_{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC))};
};

enum class Outcome {
  kUnpinned,   // the thread could change processors, so no counter of theirs can be guarding a hook that is preempted
  kReentered,  // the hook ran for the visitor while the resident was inside
  kSkipped,    // it did not
  kUnknown,    // the visitor never got the processor meanwhile, or there is no such hook
};

Outcome stage_visit(reentry_trial& trial) {
  SlowPage page;
  trial.slow_page = page.address();
  const int processor = sched_getcpu();
  std::atomic<bool> has_left = false;
  bool overlapped = false;
  {
    const std::jthread visitor([&] {
      const bool is_there = move_to(processor);
      while (live(trial.is_inside) == 0 && !has_left) usleep(200);
      syscall(SYS_getpid, trial.cookie, TRIAL_VISITOR);
      overlapped = is_there && live(trial.is_inside) != 0;
      live(trial.may_leave) = 1;
      page.wake();
    });
    const std::jthread resident([&] {
      if (move_to(processor)) syscall(SYS_getpid, trial.cookie, TRIAL_RESIDENT);
      has_left = true;
    });
  }
  if (trial.saw_visitor == 0) return Outcome::kSkipped;
  if (trial.is_unpinned != 0) return Outcome::kUnpinned;
  return overlapped ? Outcome::kReentered : Outcome::kUnknown;
}

Outcome try_hook(bool sleepable) {
  const std::unique_ptr<reentry_bpf, void (*)(reentry_bpf*)> hooks(reentry_bpf::open(), reentry_bpf::destroy);
  if (!hooks) fail_system("open the trial hooks", errno);
  bpf_program__set_flags(hooks->progs.sleepable_hook, BPF_F_SLEEPABLE);
  bpf_program__set_autoload(sleepable ? hooks->progs.plain_hook : hooks->progs.sleepable_hook, false);
  must(getrandom(&hooks->bss->trial.cookie, sizeof hooks->bss->trial.cookie, 0), "draw a random number");
  if (reentry_bpf::load(hooks.get()) != 0 || reentry_bpf::attach(hooks.get()) != 0) return Outcome::kUnknown;
  return stage_visit(hooks->bss->trial);
}

}  // namespace

bool hooks_are_never_skipped(bool with_sleepable) {
  const Outcome plain = try_hook(false);
  if (plain == Outcome::kSkipped) return false;
  if (plain != Outcome::kUnknown && !with_sleepable) return true;
  // A kernel that preempts nothing now can be told to later, so only a hook that sleeps shows what it would do then.
  return try_hook(true) == Outcome::kReentered;
}

}  // namespace xsync::tracker
