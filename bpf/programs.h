// The BPF programs of one mount, loaded into the kernel. The only file that knows the generated skeleton.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "bpf/shared.h"

struct tracker_bpf;

namespace xsync::tracker {

// The programs and every xsync process read and write the state at once.
template <typename T>
std::atomic_ref<T> live(T& field) {
  return std::atomic_ref<T>(field);
}

class Programs {
 public:
  // Throws a Failure that names what the kernel or the user lacks.
  explicit Programs(const tracker_config& config);

  void attach();
  void detach();

  tracker_state& state() const;
  introduction introduce_caller() const;

  int spaces_fd() const;
  int holds_fd() const;
  int ended_holds_fd() const;
  int packet_match_fd() const;
  std::vector<int> descriptors() const;

 private:
  std::unique_ptr<tracker_bpf, void (*)(tracker_bpf*)> skeleton_;
};

}  // namespace xsync::tracker
