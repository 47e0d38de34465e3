#include "fsd/fuse/dispatcher.h"

#include <linux/fs.h>

#include <algorithm>
#include <utility>

#include "fsd/fuse/capabilities.h"
#include "fsd/fuse/kernel_cache.h"
#include "fsd/fuse/opcodes.h"

namespace xsync::fuse {
namespace {

// One that writes back waits for a commit, which the others should not queue behind.
constexpr size_t kCacheWorkers = 8;
// Read-ahead can keep any number of readers busy, so names and inodes have their own.
constexpr size_t kDataReaders = 16;
constexpr size_t kNameReaders = 8;

// What a worker has loaded can be dropped again before it is used. After this many tries, a read takes the worker's
// own outcome, and a change waits for the disk itself.
constexpr uint32_t kMaxMisses = 3;

bool is_about_data(const Message& message) {
  return message.opcode() == FUSE_READ || message.opcode() == FUSE_WRITE || message.opcode() == FUSE_COPY_FILE_RANGE;
}

bool ends_late_write(const tracker::Tracking& tracking, const Message& message) {
  if (message.opcode() != FUSE_WRITE) return false;
  const auto write = message.arguments<fuse_write_in>();
  return tracking.ends_late_write(message.id(), message.tid(), write.offset + write.size);
}

}  // namespace

Dispatcher::Dispatcher(FileSystem& fs, maintenance::Service* maintenance, tracker::Tracking& tracking,
                       const ServerOptions& options, const SharedState& state, Device& device, Backlog& backlog)
    : fs_(fs),
      tracking_(tracking),
      options_(options),
      state_(state),
      device_(device),
      backlog_(backlog),
      stores_(fs, device, options.store_watcher, state.offer().has_value(), name_readers_, cache_workers_),
      context_{.fs = fs,
               .tracking = tracking,
               .stamps = stamps_,
               .dirty = stores_.pages(),
               .maintenance = maintenance,
               .tracked = options.tracked,
               .uncached_writes = uncached_writes_are_coherent(state.offer().value_or(fuse_init_in{}))},
      known_(state),
      cache_guard_(fs, tracking, device, stamps_),
      outbox_(device, backlog, write_back_, fs),
      data_readers_("xsync:read", kDataReaders, [&device] { device.wake(); }),
      name_readers_("xsync:lookup", kNameReaders, [&device] { device.wake(); }),
      cache_workers_("xsync:uncache", kCacheWorkers, [&device] { device.wake(); }) {}

void Dispatcher::handle(const Message& message, bool inherited) {
  if (message.opcode() == FUSE_INIT) return initialize(message);
  if (message.opcode() == FUSE_FORGET || message.opcode() == FUSE_BATCH_FORGET) return forget(message);
  Request request{message, options_.apply_once && (inherited || message.resent())};
  if (fs_.restarted() && options_.apply_once && describe(message).effect == Effect::kChangesOnce) {
    request.applied = fs_.applied_before_restart(message.id());
  }
  run(request);
}

void Dispatcher::initialize(const Message& message) {
  const auto offer = message.arguments<fuse_init_in>();
  const fuse_init_out answer = negotiate(offer, !tracking_.holds_every_reader());
  state_.save_offer(offer);
  context_.uncached_writes = uncached_writes_are_coherent(offer);
  outbox_.send(message.header().unique, 0, bytes_of(answer));
}

void Dispatcher::forget(const Message& message) {
  if (message.opcode() == FUSE_FORGET) return forget(message.ino(), message.arguments<fuse_forget_in>().nlookup);
  const auto batch = message.arguments<fuse_batch_forget_in>();
  for (size_t index = 0; index < batch.count; ++index) {
    const auto one = message.arguments<fuse_forget_one>(sizeof batch + index * sizeof(fuse_forget_one));
    forget(Ino{one.nodeid}, one.nlookup);
  }
}

void Dispatcher::forget(Ino ino, uint64_t count) {
  // Nothing in a snapshot is ever an orphan, so its references are not counted.
  if (!is_in_snapshot(ino) && !known_.forget(ino, count)) return;
  stores_.forget(ino);
  cache_guard_.forget(ino);
  free_if_orphan(ino);
}

void Dispatcher::free_if_orphan(Ino ino) {
  if (is_in_snapshot(ino) || known_.contains(ino)) return;
  // Freeing is a change, and would wait for room.
  fs_.congested() && !finishing_ ? unfreed_.push_back(ino) : fs_.forget(ino);
}

// Everybody waits while this thread does, so it only tries: the engine says EAGAIN where it would have to wait.
void Dispatcher::run(const Request& request) {
  const Effect effect = describe(request.message).effect;
  const bool reads = effect == Effect::kShowsInode || effect == Effect::kShowsNames;
  const bool tries = (reads || is_change(effect)) && request.misses < kMaxMisses && !request.applied && !finishing_;
  Outcome outcome;
  {
    const NoWait no_wait(tries);
    outcome = execute(request);
  }
  if (!tries || outcome.error != EAGAIN) return conclude(request, std::move(outcome));
  reads ? read_on_worker(request) : postpone_change(request, outcome);
}

// A worker's attributes may be out of date when they come back, and the kernel would cache them for good. So they are
// read again here, now from memory. Data is safe: the kernel keeps its pages locked until the answer.
void Dispatcher::read_on_worker(const Request& request) {
  const std::shared_ptr<Suspended> suspended = suspend(request);
  const bool is_data = is_about_data(request.message);
  const bool is_final = is_data || ++suspended->request.misses == kMaxMisses;
  (is_data ? data_readers_ : name_readers_)
      .submit([this, suspended] { suspended->outcome = execute(suspended->request); },
              [this, suspended, is_final] {
                is_final ? conclude(suspended->request, std::move(suspended->outcome)) : run(suspended->request);
              });
}

// It may have done a first part, such as clearing a set-id bit, which it will find done when it runs again.
void Dispatcher::postpone_change(const Request& request, const Outcome& outcome) {
  if (!outcome.change.inodes.empty()) note_change(request.message, outcome);
  cache_guard_.note(outcome);
  const std::shared_ptr<Suspended> suspended = suspend(request);
  if (fs_.congested()) return awaiting_room_.push_back(suspended);
  ++suspended->request.misses;
  (is_about_data(request.message) ? data_readers_ : name_readers_)
      .submit([this, suspended] { std::ignore = check_change(fs_, suspended->request); },
              [this, suspended] { run(suspended->request); });
}

// Orphans come first, since a full disk gets its room from them.
void Dispatcher::retry_changes() {
  const auto has_room = [&] { return finishing_ || !fs_.congested(); };
  while (!unfreed_.empty() && has_room()) {
    const Ino ino = unfreed_.back();
    unfreed_.pop_back();
    if (!known_.contains(ino)) fs_.forget(ino);
  }
  while (!awaiting_room_.empty() && has_room()) {
    const std::shared_ptr<Suspended> suspended = std::move(awaiting_room_.front());
    awaiting_room_.pop_front();
    run(suspended->request);
  }
}

Outcome Dispatcher::execute(const Request& request) const {
  const Opcode& opcode = describe(request.message);
  Outcome outcome;
  if (opcode.effect == Effect::kChangesOnce) outcome.change.tag = request.message.id();
  if (opcode.effect == Effect::kRefused) outcome.error = ENOSYS;
  if (is_change(opcode.effect) && !request.applied) outcome.error = check_change(fs_, request).error();
  if (outcome.error == 0 && opcode.handler != nullptr)
    outcome.error = opcode.handler(context_, request, outcome).error();
  return outcome;
}

void Dispatcher::conclude(const Request& request, Outcome outcome) {
  if (outcome.write_back_first) {
    const CacheKey& pages = *outcome.write_back_first;
    const std::shared_ptr<Suspended> suspended = suspend(request);
    suspended->request.written_back_to = pages.length_bytes != 0 ? pages.offset + pages.length_bytes : UINT64_MAX;
    return await_kernel(suspended, {pages});
  }

  const Message& message = request.message;
  for (const Entry& entry : outcome.entries) {
    if (!is_in_snapshot(entry.ino)) known_.add(entry.ino);
  }
  for (const Ino ino : outcome.unlinked) free_if_orphan(ino);
  origins_.learn(outcome);
  stores_.note_request(message, outcome);
  if (outcome.accessed) note_access(message);
  if (!outcome.change.inodes.empty()) note_change(message, outcome);
  cache_guard_.note(outcome);

  const Txn txn = release_point(message, outcome);
  if (txn > fs_.durable()) {
    if (options_.on_late_answer) options_.on_late_answer(txn, origins_.of(message));
    fs_.request_commit(txn, Trigger::kAnswer);
  } else if (ends_late_write(tracking_, message)) {
    fs_.request_commit(outcome.change.txn, Trigger::kOutput);
  }
  if (outcome.stale.empty()) return deliver(message, std::move(outcome), txn);

  const std::shared_ptr<Suspended> suspended = suspend(request);
  suspended->outcome = std::move(outcome);
  suspended->release_point = txn;
  await_kernel(suspended, std::move(suspended->outcome.stale));
}

void Dispatcher::note_access(const Message& message) {
  const bool lists = message.opcode() == FUSE_READDIR || message.opcode() == FUSE_READDIRPLUS;
  if (!options_.atime || (lists && !options_.directory_atime)) return;
  const NoWait no_wait;
  const Result<Attr> attr = fs_.getattr(message.ino());
  if (attr && (attr->fs_flags & FS_NOATIME_FL) == 0) fs_.accessed(attr->ino);
}

void Dispatcher::note_change(const Message& message, const Outcome& outcome) {
  const Txn txn = outcome.change.txn;
  for (const Ino ino : outcome.change.inodes) {
    stamps_.raise(ino, txn);
    tracking_.note_change(ino, txn);
    if (outcome.stale_attributes) device_.expire_attributes(ino);
  }
  tracking_.expire_uncached([this](Ino ino) { device_.expire_attributes(ino); });
  if (std::exchange(last_changed_, txn) != txn && options_.on_first_change) {
    options_.on_first_change(txn, origins_.of(message));
  }
}

Txn Dispatcher::release_point(const Message& message, const Outcome& outcome) {
  using tracker::Reveals;
  const Txn newest = fs_.newest();
  const auto ask = [&](Reveals reveals, Txn shown) {
    return tracking_.release_point({.unique = message.id(),
                                    .tid = message.tid(),
                                    .ino = message.ino(),
                                    .reveals = reveals,
                                    .newest = newest,
                                    .shown = shown});
  };
  Txn shown = stamps_.of(message.ino());
  for (const Entry& entry : outcome.entries) shown = std::max(shown, stamps_.of(entry.ino));

  switch (describe(message).effect) {
    case Effect::kRefused:
    case Effect::kNone:
      return outcome.awaited;
    case Effect::kShowsInode:
      return ask(outcome.leaving_link ? Reveals::kLeavingLink : Reveals::kInode, shown);
    case Effect::kShowsNames:
      return ask(Reveals::kNames, shown);
    case Effect::kShowsAll:
      return ask(Reveals::kNames, newest);
    case Effect::kSyncs:
    case Effect::kChanges:
    case Effect::kChangesOnce:
      break;
  }
  // A refusal such as ENOTEMPTY or ENOSPC can show any change.
  const bool changed = outcome.error == 0 || !outcome.change.inodes.empty();
  return std::max(outcome.awaited, ask(changed ? Reveals::kChange : Reveals::kNames, newest));
}

void Dispatcher::deliver(const Message& message, Outcome outcome, Txn release_point) {
  if (release_point > fs_.durable()) {
    outbox_.park(message, std::move(outcome), release_point);
    // The wake-up for a failure may have come and gone.
    if (fs_.failure() != 0) release_parked();
    return;
  }
  outbox_.send(message.header().unique, outcome.error, outcome.payload.view());
}

std::shared_ptr<Dispatcher::Suspended> Dispatcher::suspend(const Request& request) {
  const std::span<char> bytes = request.message.bytes();
  auto suspended = std::make_shared<Suspended>(Suspended{{bytes.begin(), bytes.end()}, request});
  suspended->request.message = Message(suspended->bytes);
  backlog_.keep(request.message);
  return suspended;
}

void Dispatcher::await_kernel(const std::shared_ptr<Suspended>& suspended, std::vector<CacheKey> keys) {
  const uint64_t unique = suspended->request.message.header().unique;
  awaiting_kernel_[unique] = suspended;
  // Nobody would serve the write-back.
  if (finishing_) return after_kernel(unique, Errno{EIO});
  if (!suspended->release_point) {
    return write_back_.start(std::move(keys), [this, unique](Status written) { after_kernel(unique, written); });
  }
  const auto dropped = std::make_shared<Status>();
  cache_workers_.submit([dropped, fd = device_.fd(), keys = std::move(keys)] { *dropped = drop_from_kernel(fd, keys); },
                        [this, dropped, unique] { after_kernel(unique, *dropped); });
}

void Dispatcher::after_kernel(uint64_t unique, Status dropped) {
  const auto waiting = awaiting_kernel_.extract(unique);
  if (waiting.empty()) return;
  Suspended& suspended = *waiting.mapped();
  // A change that is applied stays so, whatever the kernel's caches show.
  if (const std::optional<Txn> txn = suspended.release_point) {
    if (!dropped && !finishing_ && options_.log) options_.log("cannot refresh the kernel's caches: remount to do so");
    return deliver(suspended.request.message, std::move(suspended.outcome), *txn);
  }
  dropped ? run(suspended.request) : outbox_.send(unique, dropped.error() == ENOMEM ? ENOMEM : EIO);
}

void Dispatcher::resume() {
  release_parked();
  name_readers_.collect();
  data_readers_.collect();
  cache_workers_.collect();
  retry_changes();
}

void Dispatcher::serve_write_back() {
  write_back_.advance();
  sync_flusher_.advance();
}

void Dispatcher::release_parked() { drop_in_background(outbox_.release()); }

void Dispatcher::drop_in_background(std::vector<CacheKey> keys) {
  if (keys.empty() || finishing_) return;
  cache_workers_.submit([fd = device_.fd(), keys = std::move(keys)] { std::ignore = drop_from_kernel(fd, keys); },
                        [] {});
}

void Dispatcher::finish() {
  finishing_ = true;
  name_readers_.drain();
  data_readers_.drain();
  retry_changes();
  while (!awaiting_kernel_.empty()) after_kernel(awaiting_kernel_.begin()->first, Errno{EIO});
  sync_flusher_.finish();
  if (outbox_.parked() > 0 && !fs_.sync() && options_.log) options_.log("the last commit failed: its callers get EIO");
  release_parked();
  std::ignore = outbox_.fail_parked();
}

}  // namespace xsync::fuse
