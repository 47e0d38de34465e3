#include "bpf/module/module_way.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <span>

#include "bpf/loader/refusal.h"
#include "bpf/loader/skeleton.h"
#include "bpf/module/device.h"
#include "bpf/module/orphans.h"
#include "libxsync/base/check.h"
#include "libxsync/base/urgency.h"
// The generated skeleton names the types of the headers above.
#include "module.skel.h"

namespace xsync::tracker {
namespace {

// The committer itself releases these, through ModuleWay::note_durable().
class HeldThreads final : public Waiters {
 public:
  HeldThreads(int device, tracker_state& state) : device_(device), state_(state) {}

  void adopt_leftovers() override { ::ioctl(device_, XSYNC_IOC_WANTED, &wanted_); }

  bool await_news(int wake) override {
    set_urgent(true);
    std::array<pollfd, 2> sources{{{wake, POLLIN, 0}, {device_, POLLIN, 0}}};
    ::poll(sources.data(), sources.size(), -1);
    ::ioctl(device_, XSYNC_IOC_WANTED, &wanted_);
    return sources[0].revents != 0;
  }

  Txn awaited() const override { return Txn{wanted_ > live(state_.durable) ? wanted_ : 0}; }
  void release_durable() override {}
  std::vector<int> descriptors() const override { return {device_}; }

 private:
  const int device_;
  tracker_state& state_;
  __u64 wanted_ = 0;
};

xsync_attach describe_programs(const module_bpf& loaded) {
  const auto& programs = loaded.progs;
  xsync_attach request{.version = own_version(),
                       .enter_fd = bpf_program__fd(programs.call_enters),
                       .exit_fd = bpf_program__fd(programs.call_returns),
                       .report_fd = bpf_program__fd(programs.module_reports)};
  for (const auto& entry : std::span(loaded.skeleton->progs, loaded.skeleton->prog_cnt)) {
    const int fd = bpf_program__fd(*entry.prog);
    if (bpf_program__type(*entry.prog) != BPF_PROG_TYPE_TRACING) continue;
    if (fd == request.enter_fd || fd == request.exit_fd || fd == request.report_fd) continue;
    XSYNC_CHECK(request.hook_count < XSYNC_MAX_HOOKS);
    request.hook_fds[request.hook_count++] = fd;
  }
  return request;
}

}  // namespace

ModuleWay::ModuleWay(const tracker_config& config, std::string mount_point)
    : mount_point_(std::move(mount_point)), device_(open_module()) {
  const auto [loaded, object] = open_skeleton(module_bpf__create_skeleton, &config);
  loaded->rodata->config = config;
  require_loaded(module_bpf::load(loaded), "module's");
  programs_.add_policy(object, loaded->bss->state);
  worker_program_ = bpf_program__fd(loaded->progs.ticket_of_worker);

  xsync_attach request = describe_programs(*loaded);
  const ptrdiff_t state_offset = reinterpret_cast<char*>(&loaded->bss->state) - reinterpret_cast<char*>(loaded->bss);
  request.label = make_label(programs_, bpf_map__fd(loaded->maps.bss), state_offset, config, mount_point_);
  must(::ioctl(device_.get(), XSYNC_IOC_ATTACH, &request), "hand the tracker to xsync's kernel module");
  if (::syscall(SYS_getppid, XSYNC_TRIAL_COOKIE) != -1 || errno != ECANCELED)
    throw Failure(ExitCode::kNotAllowed,
                  "xsync's module cannot hold or cancel a call on this kernel: upgrade the kernel");
  held_.emplace(std::make_unique<HeldThreads>(device_.get(), programs_.state()));
}

// No hook tells the programs of the mount's requests, so they are shown the mount. This asks nothing of the daemon.
void ModuleWay::attach(dev_t /*mount_device*/) {
  const Fd top(must(::open(mount_point_.c_str(), O_PATH | O_CLOEXEC), "open the mount"));
  __u32 fd = top.get();
  if (!run_program(programs_.program_fd("learn_mount"), fd)) fail_system("show the tracker its mount", errno);
}

void ModuleWay::note_durable(Txn txn) {
  const __u64 durable = raw(txn);
  ::ioctl(device_.get(), XSYNC_IOC_DURABLE, &durable);
}

unsigned ModuleWay::ticket_of_worker(pid_t tid) const {
  __u32 id = tid;
  return run_program(worker_program_, id).value_or(0);
}

void ModuleWay::keep_rule(int socket) {
  must(::ioctl(device_.get(), XSYNC_IOC_KEEP, socket), "hand the firewall rule to xsync's kernel module");
}

void ModuleWay::abandon() { ::ioctl(device_.get(), XSYNC_IOC_ABANDON); }

}  // namespace xsync::tracker
