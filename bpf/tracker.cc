#include "bpf/tracker.h"

#include <sys/sysmacros.h>

#include <algorithm>

#include "bpf/config.h"
#include "bpf/holds.h"
#include "bpf/packet_queue.h"
#include "bpf/programs.h"
#include "fsd/base/check.h"
#include "fsd/base/failure.h"

namespace xsync::tracker {
namespace {

static_assert(kGateBytes == uint64_t{1} << STAMP_BITS);

__u64 kernel_device(dev_t device) { return __u64{major(device)} << 20U | minor(device); }

void raise_to(__u64& stamp, Txn txn) {
  __u64 old = live(stamp).load(std::memory_order_relaxed);
  while (old < raw(txn) && !live(stamp).compare_exchange_weak(old, raw(txn))) {
  }
}

// Only the request thread counts.
void count(__u64& counter) {
  live(counter).store(live(counter).load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

unsigned ticket_needed(Reveals reveals) {
  if (reveals == Reveals::kChange) return TICKET_CHANGE;
  return reveals == Reveals::kLeavingLink ? TICKET_LEAVE : TICKET_READ;
}

class BpfTracker final : public Tracker {
 public:
  explicit BpfTracker(const Options& options)
      : precision_(options.precision), programs_(make_config(options)), state_(programs_.state()), ended_(programs_) {
    state_.pid_namespace = programs_.introduce_caller().pid_namespace;
    if (options.queue_packets) packets_.emplace(programs_);
  }

  // No stamp is ever above the newest transaction.
  void note_change(Ino ino, Txn txn) override {
    XSYNC_CHECK(raw(txn) < kGateBytes);
    raise_to(state_.newest, txn);
    raise_to(state_.inode_stamps[inode_slot(raw(ino))], txn);
  }

  void note_durable(Txn txn) override {
    raise_to(state_.newest, txn);
    raise_to(state_.durable, txn);
    if (packets_) packets_->note_durable();
  }

  // The transaction is published before anything is checked, and whoever stops early answers does so before reading
  // the newest transaction. So an early answer is never missed by both.
  Txn release_point(const Request& request) override {
    raise_to(state_.newest, request.newest);
    const Txn late = request.reveals == Reveals::kLeavingLink ? request.newest : request.shown;
    if (raw(late) <= live(state_.durable)) return Txn{0};
    const bool early = (ticket_of(request.unique) & ticket_needed(request.reveals)) != 0 && may_answer_early(request);
    count(early ? state_.early_answers : state_.late_answers);
    return early ? Txn{0} : late;
  }

  Txn dependency_of(uint64_t unique) override {
    const Txn dependency{live(state_.tickets[ticket_slot(unique)].dependency).load()};
    const Txn known = ticket_of(unique) != 0 ? dependency : Txn{live(state_.newest).load()};
    return raw(known) > live(state_.durable) ? known : Txn{0};
  }

  void become_keeper(const void* address, dev_t gate_device) override {
    live(state_.gate_device) = kernel_device(gate_device);
    live(state_.gate_address) = reinterpret_cast<uintptr_t>(address);
    live(state_.keeper_pid) = programs_.introduce_caller().pid;
  }

  // The hooks do nothing until all of them are in place.
  void attach(dev_t mount_device) override {
    programs_.attach();
    live(state_.mount_device) = kernel_device(mount_device);
  }

  void serve_packets(std::function<void(Txn)> request_commit) override {
    if (packets_) packets_->serve(std::move(request_commit));
  }

  std::vector<int> descriptors() const override {
    std::vector<int> fds = programs_.descriptors();
    fds.push_back(ended_.fd());
    if (packets_) std::ranges::copy(packets_->descriptors(), std::back_inserter(fds));
    return fds;
  }

  Txn stop_early_answers() override {
    live(state_.early_answers_stopped) = 1;
    return Txn{live(state_.newest).load()};
  }

  void resume_early_answers() override { live(state_.early_answers_stopped) = 0; }
  void abandon() override { kill_dependents(programs_, precision_); }

  void detach() override {
    if (packets_) packets_->drain();
    programs_.detach();
  }

  Counters counters() const override {
    return {live(state_.holds), live(state_.hold_total_ns), live(state_.hold_max_ns), live(state_.early_answers),
            live(state_.late_answers)};
  }

  std::vector<Hold> current_holds() const override { return current_holds_of(programs_); }
  int ended_holds_fd() const override { return ended_.fd(); }
  void read_ended_holds(const std::function<void(const Hold&)>& visit) override { ended_.read(visit); }

 private:
  // The ticket_bits of a request, or 0 if it has none.
  unsigned ticket_of(uint64_t unique) const {
    const __u64 word = live(state_.tickets[ticket_slot(unique)].word);
    return word >> TICKET_BITS == unique ? word & ((1U << TICKET_BITS) - 1) : 0;
  }

  bool may_answer_early(const Request& request) const {
    const bool is_forwarded = live(state_.busy[busy_slot(BUSY_FORWARDING, raw(request.ino))]) != 0;
    return live(state_.early_answers_stopped) == 0 && live(state_.busy[BUSY_OPAQUE]) == 0 &&
           live(state_.space_count) < SPACES_WHEN_CROWDED && !(request.reveals == Reveals::kChange && is_forwarded);
  }

  Precision precision_;
  Programs programs_;
  tracker_state& state_;
  EndedHolds ended_;
  std::optional<PacketQueue> packets_;
};

}  // namespace

std::optional<std::string> Tracker::obstacle() {
  try {
    const Programs trial(make_config({}));
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure.what();
  }
}

std::unique_ptr<Tracker> Tracker::load(const Options& options) { return std::make_unique<BpfTracker>(options); }

}  // namespace xsync::tracker
