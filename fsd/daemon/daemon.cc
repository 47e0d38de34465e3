#include "fsd/daemon/daemon.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <thread>

#include "bpf/hook/gate_server.h"
#include "fsd/daemon/cause_recorder.h"
#include "fsd/daemon/planted_faults.h"

namespace xsync::daemon {
namespace {

constexpr int kNiceness = -10;

// Its threads call one another until the process ends, so it is never destroyed.
class Daemon {
 public:
  explicit Daemon(const Setup& setup) : setup_(setup), state_(setup.state) {
    if (setup.tracker == nullptr) return;
    const tracker::SyncWords words = setup.tracker->sync_words();
    sync_barrier_.emplace(*words.sync_word, *words.mapped_stores);
  }

  void run() {
    // Every caller and every held output waits for these threads. An administrator's own choice stands.
    if (::getpriority(PRIO_PROCESS, 0) == 0) ::setpriority(PRIO_PROCESS, 0, kNiceness);
    server_.emplace(tracking_, server_options());
    // Before the store is opened, because each commit from then on must be able to release those who wait for it.
    if (setup_.gate != nullptr) gate_.emplace(setup_.gate->device(), [this](Txn txn) { want_commit(txn); });
    open_store();
    if (setup_.tracker != nullptr) setup_.tracker->serve([this](Txn txn) { want_commit(txn); });
    std::thread([this] { follow_orders(); }).detach();
    server_->run(*fs_, &*maintenance_);
    enter(Phase::kClosing);
    maintenance_->stop();
    if (const Status closed = fs_->close(); !closed) fail_system("write the store", closed.error());
    // The packets that the last commit released are this process's to let go. The other processes keep the programs.
    if (setup_.tracker != nullptr) setup_.tracker->detach();
    enter(Phase::kClosed);
  }

 private:
  fuse::ServerOptions server_options() {
    fuse::ServerOptions options = setup_.server;
    options.on_ready = [this] { enter(Phase::kServing); };
    options.log = [this](const std::string& line) { setup_.log.write(line); };
    options.on_first_change = [this](Txn txn, const fuse::Origin& origin) { causes_.note_first_change(txn, origin); };
    options.on_late_answer = [this](Txn txn, const fuse::Origin& origin) {
      causes_.note_late_answer(txn, tracking_.lateness(), origin);
    };
    options.store_watcher = store_watcher_.get();
    options.sync_barrier = sync_barrier_ ? &*sync_barrier_ : nullptr;
    options.on_sync_passed = [this](Txn passed) { release(fs_->durable(), passed); };
    plant_faults(options);
    return options;
  }

  void open_store() {
    OpenOptions options = setup_.open;
    options.show_snapshots = true;
    options.on_durable = [this](Txn txn, Trigger trigger) {
      // First, so that whoever is released finds the commit explained.
      causes_.note_commit(txn, trigger);
      release(txn);
    };
    options.log = [this](const std::string& line) { setup_.log.write(line); };
    options.on_relief = [this] { server_->wake(); };
    plant_faults(options, [this] {
      if (opened_ && fs_->failure() != 0) release(fs_->newest());
    });
    fs_ = FileSystem::open(setup_.store, std::move(options));
    maintenance_.emplace(*fs_, setup_.store, [this](const std::string& line) { setup_.log.write(line); });
    opened_ = true;
    note_root_owner();
    // Opening has committed all that an earlier daemon answered, so this releases everyone that it left held.
    release(fs_->durable());
  }

  void want_commit(Txn txn) {
    if (!opened_) return;
    fs_->request_commit(txn, Trigger::kOutput);
    if (sync_barrier_ && sync_barrier_->has_waiters()) server_->wake();
  }

  // The tracker's number releases the waiters, so it comes before their wake-ups.
  void release(Txn durable, Txn past_barrier = {}) {
    const std::lock_guard lock(release_mutex_);
    if (sync_barrier_) durable = std::max(sync_barrier_->publishable(durable), past_barrier);
    tracking_.note_durable(durable);
    state_.durable = std::max(state_.durable.load(), durable);
    if (gate_) gate_->open_up_to(durable);
    server_->wake();
  }

  void enter(Phase phase) {
    state_.phase = phase;
    setup_.supervisor_wakeup.send();
  }

  [[noreturn]] void follow_orders() {
    for (;; setup_.daemon_wakeup.wait(maintenance::Service::kJobPatience.count())) {
      maintenance_->drop_abandoned_jobs();
      if (state_.stop) server_->stop_after_write_back();
      if (const Txn txn = state_.commit_up_to; txn > fs_->durable()) fs_->request_commit(txn, Trigger::kUnmount);
      if (const uint64_t asked = state_.figures_asked; asked != state_.figures_answered) {
        state_.figures = figures();
        note_root_owner();
        state_.figures_answered = asked;
        setup_.supervisor_wakeup.send();
      }
    }
  }

  void note_root_owner() {
    if (const Result<Attr> root = fs_->getattr(kRootIno)) state_.root_owner = root->uid;
  }

  Figures figures() const {
    const fuse::ServerStats served = server_->stats();
    Figures figures{.newest = fs_->newest(),
                    .disk_error = fs_->failure(),
                    .engine = fs_->stats(),
                    .scrub = maintenance_->scrub_summary(),
                    .parked_answers = served.parked_answers,
                    .parked_writes = served.parked_writes};
    for (size_t index = 0; index < std::min(served.requests.size(), figures.requests.size()); ++index) {
      figures.requests[index].opcode.set(served.requests[index].opcode);
      figures.requests[index].count = served.requests[index].count;
    }
    return figures;
  }

  const Setup& setup_;
  MountState& state_;
  CauseRecorder causes_{state_.causes, setup_.supervisor_wakeup};
  const std::unique_ptr<tracker::Tracking> untracked_ = make_untracked();
  tracker::Tracking& tracking_ =
      setup_.tracker != nullptr ? static_cast<tracker::Tracking&>(*setup_.tracker) : *untracked_;
  const std::unique_ptr<tracker::StoreWatcher> store_watcher_ =
      tracker::StoreWatcher::attach(setup_.server.mount_device);
  std::optional<fuse::SyncBarrier> sync_barrier_;
  std::mutex release_mutex_;
  std::optional<fuse::Server> server_;
  std::optional<gate::GateServer> gate_;
  std::unique_ptr<FileSystem> fs_;
  std::optional<maintenance::Service> maintenance_;
  std::atomic<bool> opened_ = false;  // whether other threads may use fs_
};

// Stacks count against a limit on memory, and the usual 8 MiB for each of the pools' threads would use a small one up.
void use_small_stacks() {
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, 2 << 20);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
}

}  // namespace

void run_daemon(const Setup& setup) {
  use_small_stacks();
  Daemon daemon(setup);
  try {
    daemon.run();
  } catch (const std::exception& error) {
    setup.state.phase = Phase::kFailed;
    give_up(setup.state, error);
  }
  if (setup.before_exit) setup.before_exit();
  ::_exit(0);
}

void give_up(MountState& state, const std::exception& reason) {
  const auto* const failure = dynamic_cast<const Failure*>(&reason);
  const ExitCode code = failure != nullptr ? failure->code() : ExitCode::kSystem;
  state.failure.set(reason.what());
  state.failure_code = code;
  ::_exit(static_cast<int>(code));
}

}  // namespace xsync::daemon
