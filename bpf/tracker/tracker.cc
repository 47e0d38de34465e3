#include "bpf/interface/tracker.h"

#include <sched.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>

#include "bpf/hook/hook_way.h"
#include "bpf/loader/config.h"
#include "bpf/loader/holds.h"
#include "bpf/loader/refusal.h"
#include "bpf/loader/releaser.h"
#include "bpf/module/module_way.h"
#include "bpf/packets/packet_queue.h"
#include "bpf/tracker/outside_view.h"
#include "bpf/warden/warden_way.h"
#include "libxsync/base/check.h"
#include "libxsync/base/failure.h"
#include "libxsync/base/faults.h"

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

// The hook comes first where the kernel has one, as it also sees each request. If neither can be had, the reason given
// is the module's, which is the one that a user can mend.
std::unique_ptr<Way> load_gate(const tracker_config& config, const Options& options) try {
  return std::make_unique<HookWay>(config);
} catch (const Failure&) {
  if (::access("/proc/modules", F_OK) != 0) throw;
  return std::make_unique<ModuleWay>(config, options.mount_point);
}

// The best way that the options allow and the kernel accepts. If that is a fall-back, `no_gate_because` says why.
std::unique_ptr<Way> load_way(const Options& options, std::string& no_gate_because) {
  const tracker_config config = make_config(options);
  require_basics();
  if (options.mechanism == Mechanism::kCompat) return std::make_unique<WardenWay>(config);
  try {
    return load_gate(config, options);
  } catch (const Failure& failure) {
    if (options.mechanism == Mechanism::kGate) throw;
    no_gate_because = failure.what();
  }
  try {
    return std::make_unique<WardenWay>(config);
  } catch (const Failure& failure) {
    if (no_gate_because == failure.what()) throw;
    throw Failure(failure.code(), no_gate_because + ", and " + failure.what());
  }
}

class BpfTracker final : public Tracker {
 public:
  explicit BpfTracker(const Options& options)
      : precision_(options.precision),
        way_(load_way(options, no_gate_because_)),
        can_(way_->capabilities()),
        programs_(way_->programs()),
        state_(programs_.state()),
        outside_(programs_, can_.holds_anyone),
        ended_(programs_) {
    state_.pid_namespace = programs_.introduce_caller().pid_namespace;
    if (!options.queue_packets) return;
    packets_.emplace(std::make_unique<PacketQueue>(programs_));
    way_->keep_rule(packets_->descriptors().front());
  }

  void note_request_thread() override { live(state_.request_thread) = programs_.introduce_caller().task; }

  // No stamp is ever above the newest transaction.
  void note_change(Ino ino, Txn txn) override {
    XSYNC_CHECK(raw(txn) < kGateBytes);
    raise_to(state_.newest, txn);
    raise_to(state_.inode_stamps[inode_slot(raw(ino))], txn);
    if ((live(state_.read_unseen[inode_slot(raw(ino)) / 64]) >> (raw(ino) % 64) & 1U) != 0)
      raise_to(state_.newest_early, txn);
    changed_.push_back(ino);
  }

  void note_change_in(Ino directory) override { changed_in_.push_back(directory); }
  void expire_uncached(const std::function<void(Ino)>& expire) override { outside_.expire_uncached(expire); }
  bool may_cache(Ino ino, Txn last_change) const override { return outside_.may_cache(ino, last_change); }

  void note_durable(Txn txn) override {
    raise_to(state_.newest, txn);
    raise_to(state_.durable, txn);
    if (packets_) packets_->note_durable();
    way_->note_durable(txn);
  }

  // The transaction is published before anything is checked, and whoever stops early answers does so before reading
  // the newest transaction. So an early answer is never missed by both.
  Txn release_point(const Request& request) override {
    raise_to(state_.newest, request.newest);
    const unsigned ticket = use_ticket(request);
    const bool is_followed = (ticket & ticket_needed(request.reveals)) != 0;
    const bool shows_all =
        request.reveals == Reveals::kLeavingLink || (!is_followed && outside_.is_uncached(request.ino));
    const Txn late = shows_all ? request.newest : request.shown;
    const bool may_wait = raw(late) > live(state_.durable) && !holds_nothing_;
    const std::optional<Lateness> reason = may_wait ? reason_to_wait(request, ticket) : std::nullopt;
    changed_.clear();
    changed_in_.clear();
    if (ticket == 0 && shows_all) live(state_.unticketed[request.tid & (TICKETS - 1U)]) = request.tid;
    if (may_wait) count(reason ? state_.late_answers : state_.early_answers);
    if (!reason && request.reveals == Reveals::kChange && (ticket & TICKET_WAITS) == 0)
      raise_to(state_.newest_early, late);
    lateness_ = reason.value_or(lateness_);
    return reason ? late : Txn{0};
  }

  bool ends_late_write(uint64_t unique, pid_t tid, uint64_t end) const override {
    const uint64_t key = ticket_key(unique, tid);
    return (ticket_of(key) & TICKET_WAITS) != 0 && live(state_.tickets[ticket_slot(key)].late_end) == end;
  }

  Lateness lateness() const override { return lateness_; }

  Txn dependency_of(uint64_t unique, pid_t tid) override {
    const uint64_t key = ticket_key(unique, tid);
    const Txn dependency{live(state_.tickets[ticket_slot(key)].dependency).load()};
    const Txn known = ticket_of(key) != 0 ? dependency : Txn{live(state_.newest).load()};
    return raw(known) > live(state_.durable) ? known : Txn{0};
  }

  bool holds_every_reader() const override { return can_.holds_anyone; }
  bool follows_syncs() const override { return can_.holds_anyone; }
  std::optional<uint64_t> requests_sent() const override {
    if (!can_.sees_requests) return std::nullopt;
    return live(state_.requests_sent).load(std::memory_order_relaxed);
  }
  void note_polling(bool polls) override {
    const __u64 core = polls ? sched_getcpu() + 1 : 0;
    if (live(state_.polling_core).load(std::memory_order_relaxed) != core) live(state_.polling_core) = core;
  }
  const std::string& no_gate_because() const override { return no_gate_because_; }
  Mechanism mechanism() const override { return way_->mechanism(); }

  void become_keeper(const void* address, dev_t gate_device) override {
    live(state_.gate_device) = kernel_device(gate_device);
    live(state_.gate_address) = reinterpret_cast<uintptr_t>(address);
    live(state_.keeper_pid) = programs_.introduce_caller().pid;
  }

  // The hooks do nothing until all of them are in place.
  void attach(dev_t mount_device) override {
    way_->attach(mount_device);
    live(state_.mount_device) = kernel_device(mount_device);
    outside_.watch_older_raw_sockets();
  }

  void serve(const std::function<void(Txn)>& request_commit) override {
    if (packets_) packets_->serve(request_commit);
    way_->serve(request_commit);
  }

  std::vector<int> descriptors() const override {
    std::vector<int> fds = programs_.descriptors();
    fds.push_back(ended_.fd());
    if (packets_) std::ranges::copy(packets_->descriptors(), std::back_inserter(fds));
    std::ranges::copy(way_->descriptors(), std::back_inserter(fds));
    return fds;
  }

  Txn stop_early_answers() override {
    live(state_.early_answers_stopped) = 1;
    return Txn{live(state_.newest).load()};
  }

  void resume_early_answers() override { live(state_.early_answers_stopped) = 0; }
  void abandon() override {
    kill_dependents(state_, programs_.members_fd(), programs_.holds_fd(), precision_);
    way_->abandon();
  }

  void detach() override {
    if (packets_) packets_->drain();
    way_->detach();
    programs_.detach();
  }

  Counters counters() const override {
    return {live(state_.holds),         live(state_.hold_total_ns), live(state_.hold_max_ns),
            live(state_.early_answers), live(state_.late_answers),  live(state_.late_writes)};
  }

  SyncWords sync_words() override {
    return {reinterpret_cast<uint64_t*>(&state_.sync_word), reinterpret_cast<uint64_t*>(&state_.mapped_stores)};
  }

  std::vector<Hold> current_holds() const override { return current_holds_of(programs_); }
  std::vector<LateFile> late_files() const override { return late_files_of(programs_); }
  int ended_holds_fd() const override { return ended_.fd(); }
  void read_ended_holds(const std::function<void(const Hold&)>& visit) override { ended_.read(visit); }

 private:
  uint64_t ticket_key(uint64_t unique, pid_t tid) const { return can_.sees_requests ? unique : thread_key(tid); }

  // The ticket_bits of a request, or 0 if it has none.
  unsigned ticket_of(uint64_t key) const {
    const __u64 word = live(state_.tickets[ticket_slot(key)].word);
    return word >> TICKET_BITS == key ? word & ((1U << TICKET_BITS) - 1) : 0;
  }

  unsigned use_ticket(const Request& request) {
    const uint64_t key = ticket_key(request.unique, request.tid);
    const unsigned ticket = ticket_of(key);
    if (ticket == 0) return raw(request.newest) > live(state_.durable) ? way_->ticket_of_worker(request.tid) : 0;
    if (!can_.sees_requests) live(state_.tickets[ticket_slot(key)].was_used).store(1, std::memory_order_relaxed);
    return ticket;
  }

  std::optional<Lateness> reason_to_wait(const Request& request, unsigned ticket) const {
    if ((ticket & TICKET_EXPOSED) != 0) return Lateness::kSharesMemory;
    if ((ticket & ticket_needed(request.reveals)) == 0) {
      if ((ticket & TICKET_WAITS) != 0) return Lateness::kChosen;
      return ticket != 0 && request.reveals == Reveals::kLeavingLink ? Lateness::kLeavingLink : Lateness::kUntracked;
    }
    if (live(state_.early_answers_stopped) != 0 || live(state_.member_count) >= MEMBERS_WHEN_CROWDED)
      return Lateness::kStopped;
    if (live(state_.busy[BUSY_OPAQUE]) != 0) return Lateness::kOpaque;
    const bool is_watched =
        std::ranges::any_of(changed_, [this](Ino ino) { return outside_.is_watched(ino); }) ||
        std::ranges::any_of(changed_in_, [this](Ino ino) { return ino == Ino{0} || outside_.are_files_watched(ino); });
    return is_watched ? std::optional(Lateness::kWatched) : std::nullopt;
  }

  const bool holds_nothing_ = fault_planted("tracker_holds_nothing");
  Precision precision_;
  std::string no_gate_because_;
  const std::unique_ptr<Way> way_;
  const Way::Capabilities can_;
  Programs& programs_;
  tracker_state& state_;
  OutsideView outside_;
  EndedHolds ended_;
  std::optional<Releaser> packets_;
  std::vector<Ino> changed_, changed_in_;  // since the last release_point()
  Lateness lateness_ = Lateness::kUntracked;
};

}  // namespace

std::optional<std::string> Tracker::obstacle(Mechanism mechanism) {
  try {
    std::string unused;
    load_way({.mechanism = mechanism}, unused);
    return std::nullopt;
  } catch (const Failure& failure) {
    return failure.what();
  }
}

std::unique_ptr<Tracker> Tracker::load(const Options& options) { return std::make_unique<BpfTracker>(options); }

}  // namespace xsync::tracker
