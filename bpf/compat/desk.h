// The daemon's side of compat mode: greets wardens, asks for the commits that they wait for, and reports them.
#pragma once

#include <functional>
#include <thread>
#include <vector>

#include "bpf/programs.h"
#include "fsd/base/fd.h"
#include "fsd/base/types.h"

namespace xsync::tracker {

// The listening socket is shared by all of the mount's processes. A warden connects again when the daemon is replaced.
class WardenDesk {
 public:
  WardenDesk(const Programs& programs, dev_t mount_device);
  WardenDesk(const WardenDesk&) = delete;
  WardenDesk& operator=(const WardenDesk&) = delete;
  ~WardenDesk() { stop(); }

  void serve(std::function<void(Txn)> request_commit);
  void note_durable();
  void stop();

  std::vector<int> descriptors() const { return {listener_.get(), wake_.get()}; }

 private:
  struct Visitor {
    Fd link;
    uint64_t wanted = 0;
    uint64_t told = 0;
  };

  void run(const std::stop_token& stopping, const std::function<void(Txn)>& request_commit);
  bool is_stuck() const;
  void greet();
  void report();

  const Programs& programs_;
  Fd listener_;
  Fd wake_;
  std::atomic<bool> has_waiting_ = false;
  std::vector<Visitor> visitors_;  // belongs to the thread
  std::jthread thread_;
};

}  // namespace xsync::tracker
