#include "bpf/programs.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "bpf/call_table.h"
#include "fsd/base/failure.h"
#include "tracker.skel.h"

namespace xsync::tracker {
namespace {

int log_libbpf(libbpf_print_level level, const char* format, va_list arguments) {
  static const bool wanted = secure_getenv("XSYNC_BPF_LOG") != nullptr;
  return wanted && level != LIBBPF_DEBUG ? std::vfprintf(stderr, format, arguments) : 0;
}

bool may_load_programs() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0) return false;
  const auto has = [&](unsigned capability) {
    return (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) != 0;
  };
  return has(CAP_SYS_ADMIN);
}

// Why loading failed with `error`, from the most basic need to the least.
std::string explain_refusal(int error) {
  if (error == EPERM) return "the kernel refuses BPF programs from here: use root outside of any user namespace";
  const std::unique_ptr<btf, void (*)(btf*)> types(btf__load_vmlinux_btf(), btf__free);
  if (!types) return "the kernel has no type information: use one built with CONFIG_DEBUG_INFO_BTF";
  if (btf__find_by_name_kind(types.get(), "bpf_dynptr_from_file", BTF_KIND_FUNC) < 0) {
    return "the kernel cannot make a call wait in BPF: use a newer one, with sleepable tracepoints";
  }
  return fmt::format("the kernel refuses the tracker ({}): set XSYNC_BPF_LOG=1 to see why", std::strerror(error));
}

}  // namespace

Programs::Programs(const tracker_config& config) : skeleton_(nullptr, tracker_bpf__destroy) {
  if (call_table().empty()) throw Failure(ExitCode::kNotAllowed, "the tracker knows the system calls of x86-64 only");
  if (!may_load_programs()) throw Failure(ExitCode::kNotAllowed, "the tracker needs root: mount with sudo");
  libbpf_set_print(log_libbpf);
  skeleton_.reset(tracker_bpf__open());
  if (!skeleton_) fail_system("open the tracker's programs", errno);
  skeleton_->rodata->config = config;
  // libbpf 1.1 has no section name for a sleepable tracepoint.
  bpf_program__set_flags(skeleton_->progs.call_enters, BPF_F_SLEEPABLE);
  bpf_program__set_flags(skeleton_->progs.call_returns, BPF_F_SLEEPABLE);
  if (const int error = -tracker_bpf__load(skeleton_.get()))
    throw Failure(ExitCode::kNotAllowed, explain_refusal(error));
}

void Programs::attach() {
  if (const int error = -tracker_bpf__attach(skeleton_.get())) fail_system("attach the tracker", error);
}

void Programs::detach() { tracker_bpf__detach(skeleton_.get()); }

tracker_state& Programs::state() const { return skeleton_->bss->state; }

introduction Programs::introduce_caller() const {
  introduction caller{};
  bpf_test_run_opts run{.sz = sizeof run, .ctx_in = &caller, .ctx_size_in = sizeof caller};
  must(bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.introduce), &run),
       "ask the tracker for this process's id");
  return caller;
}

int Programs::spaces_fd() const { return bpf_map__fd(skeleton_->maps.spaces); }
int Programs::holds_fd() const { return bpf_map__fd(skeleton_->maps.holds); }
int Programs::ended_holds_fd() const { return bpf_map__fd(skeleton_->maps.ended_holds); }
int Programs::packet_match_fd() const { return bpf_program__fd(skeleton_->progs.packet_leaves); }

std::vector<int> Programs::descriptors() const {
  const bpf_object_skeleton& parts = *skeleton_->skeleton;
  std::vector<int> fds{bpf_object__btf_fd(skeleton_->obj)};
  for (const auto& map : std::span(parts.maps, parts.map_cnt)) fds.push_back(bpf_map__fd(*map.map));
  for (const auto& program : std::span(parts.progs, parts.prog_cnt)) {
    fds.push_back(bpf_program__fd(*program.prog));
    if (*program.link != nullptr) fds.push_back(bpf_link__fd(*program.link));
  }
  return fds;
}

}  // namespace xsync::tracker
