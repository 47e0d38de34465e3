// The user-space half of the packet queue: asks for the commits that packets wait for, and releases them in order.
#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "bpf/netfilter.h"
#include "bpf/programs.h"
#include "fsd/base/types.h"

namespace xsync::tracker {

// Its sockets are shared by all of the mount's processes, so packets stay queued while a daemon is replaced.
class PacketQueue {
 public:
  // Adds the firewall rule. Throws a Failure.
  explicit PacketQueue(const Programs& programs);
  PacketQueue(const PacketQueue&) = delete;
  PacketQueue& operator=(const PacketQueue&) = delete;
  ~PacketQueue() { stop(); }

  void serve(std::function<void(Txn)> request_commit);
  void note_durable();

  // Releases what is durable, for the last time.
  void drain();

  std::vector<int> descriptors() const { return {rule_.get(), queue_.fd(), wake_.get()}; }

 private:
  struct Packet {
    uint32_t id;
    Txn txn;
  };

  void stop();
  void run(const std::stop_token& stopping, const std::function<void(Txn)>& request_commit);
  void adopt_leftovers();
  void take_arrivals();
  void release_durable();

  tracker_state& state_;
  KernelQueue queue_;
  Fd rule_;
  Fd wake_;
  std::atomic<bool> has_waiting_ = false;
  std::deque<Packet> waiting_;  // belongs to the thread; as long as the kernel's queue at most
  std::jthread thread_;
};

}  // namespace xsync::tracker
