#include "fsd/engine/txn/committer.h"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <system_error>

#include "fsd/engine/journal/steps.h"
#include "libxsync/base/urgency.h"

namespace xsync {
namespace {

// What the open transaction has left to write is limited to what the disk takes this long to write, beyond the time of
// its quickest commit. A held output waits for two commits at most, so this is what a bulk writer can add to the wait,
// twice.
constexpr uint64_t kBulkWriteNs = 8'000'000;
constexpr uint64_t kMinLimitBytes = 1 << 20;
constexpr uint64_t kMaxLimitBytes = 16 << 20;
constexpr uint64_t kMaxAheadBytes = 128 << 20;
// While nobody has waited for a commit this long, the limit is this many times higher, which spares flushes. The
// first output after such a pause waits that much longer.
constexpr std::chrono::seconds kUnwatchedAfter{5};
constexpr uint64_t kUnwatchedFactor = 4;
constexpr std::chrono::seconds kCommitRetryPause{1};

}  // namespace

Committer::Committer(Journal& journal, Image& image, const JournalTail& tail, Options options)
    : journal_(journal),
      image_(image),
      options_(std::move(options)),
      visible_(tail.end.txn),
      durable_(tail.end.txn),
      durable_point_(tail.end),
      last_sealed_{tail.end.txn, tail.last_position, tail.end.position},
      limit_bytes_(2 * kMinLimitBytes),
      ahead_limit_bytes_(kMaxLimitBytes) {
  if (options_.threaded) thread_ = std::thread([this] { run(); });
}

Committer::~Committer() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Txn Committer::append(const Operation& operation, DeltaStack& deltas) {
  Lock lock(mutex_);
  const bool opens = image_.open_bytes() == 0;
  const uint64_t start = image_.append_position();
  char* const first = image_.at(start);
  char* out = first;
  for (Step& step : operation.steps) {
    out = encode_step(step, out);
    XSYNC_CHECK(deltas.apply(step));
  }
  const uint64_t end = start + (out - first);
  if (operation.tag != 0) image_.add_tag(operation.tag, operation.tagged_ino, end);
  image_.progress().open_end.store(end, std::memory_order_release);

  const Txn txn = next(last_sealed_.txn);
  if (operation.visible && visible_ != txn) visible_ = txn;
  if (opens) opened_at_ = Clock::now();
  const bool fills = options_.threaded && !congested_ && failure_ == 0 && unwritten_bytes() >= open_limit_bytes();
  if (fills) congested_ = true;
  lock.unlock();
  if (opens || fills) work_.notify_one();
  return txn;
}

Status Committer::throttle(bool may_wait) {
  Lock lock(mutex_);
  const auto has_room = [&] { return !congested_ || unwritten_bytes() < 2 * open_limit_bytes(); };
  if (may_wait) progress_.wait(lock, has_room);
  return has_room() ? Status() : Status(Errno{EAGAIN});
}

CommitStats Committer::stats() const {
  const Lock lock(mutex_);
  return stats_;
}

void Committer::request(Txn txn, Trigger trigger) {
  {
    const Lock lock(mutex_);
    awaited_at_ = Clock::now();
    if (txn <= last_sealed_.txn || image_.open_bytes() == 0 || requested_) return;
    requested_ = trigger;
  }
  work_.notify_one();
}

SealedTxn Committer::seal(Trigger trigger) {
  const Lock lock(mutex_);
  if (image_.open_bytes() != 0) {
    seal_open(requested_.value_or(trigger));
    work_.notify_one();
  }
  return last_sealed_;
}

Status Committer::wait(Txn txn) {
  Lock lock(mutex_);
  XSYNC_CHECK(txn <= last_sealed_.txn);
  const uint64_t failures = stats_.failures;
  retry_now_ = failure_ != 0;
  if (retry_now_) work_.notify_one();
  while (durable_point_.txn < txn) {
    if (stats_.failures != failures) return Errno{last_error_};
    options_.threaded ? progress_.wait(lock) : commit_oldest(lock);
  }
  return {};
}

Status Committer::finish() {
  Lock lock(mutex_);
  XSYNC_CHECK(sealed_.empty() && image_.open_bytes() == 0);
  const JournalPoint end = durable_point_;
  lock.unlock();
  return journal_.seal(end);
}

void Committer::run() {
  ::pthread_setname_np(::pthread_self(), "xsync:commit");
  Lock lock(mutex_);
  while (!stopping_) {
    if (may_write_ahead()) {
      write_ahead(lock);
      continue;
    }
    if (sealed_.empty()) {
      if (const std::optional<Trigger> trigger = due()) seal_open(*trigger);
    }
    if (!sealed_.empty()) {
      commit_oldest(lock);
      if (failure_ != 0) work_.wait_for(lock, kCommitRetryPause, [&] { return stopping_ || retry_now_; });
    } else if (image_.open_bytes() != 0) {
      work_.wait_until(lock, opened_at_ + options_.interval);
    } else {
      work_.wait(lock);
    }
  }
}

std::optional<Trigger> Committer::due() const {
  if (image_.open_bytes() == 0) return std::nullopt;
  if (requested_) return requested_;
  if (congested_ || is_not_bulk_) return Trigger::kPressure;
  if (options_.eager) return Trigger::kEager;
  if (Clock::now() >= opened_at_ + options_.interval) return Trigger::kTimer;
  return std::nullopt;
}

bool Committer::may_write_ahead() const {
  return sealed_.empty() && congested_ && !requested_ && !is_not_bulk_ && !options_.eager &&
         ahead_bytes_ < ahead_limit_bytes_ && Clock::now() < opened_at_ + options_.interval;
}

void Committer::write_ahead() {
  Lock lock(mutex_);
  if (sealed_.empty() && image_.open_bytes() != 0) write_ahead(lock);
}

// Writers go on meanwhile, as if all of it were bulk data.
void Committer::write_ahead(Lock& lock) {
  const JournalPoint start = durable_point_;
  const uint64_t open_bytes = image_.open_bytes();
  const uint64_t written_bytes = std::exchange(ahead_bytes_, open_bytes);
  congested_ = false;
  progress_.notify_all();
  lock.unlock();
  set_urgent(false);
  options_.on_relief();
  const Clock::time_point began = Clock::now();
  const uint64_t more_bytes = journal_.write_ahead(start, open_bytes - sizeof(CommitHeader));
  const uint64_t elapsed_ns = std::chrono::nanoseconds(Clock::now() - began).count();
  lock.lock();
  adapt_limit(more_bytes, elapsed_ns, kBulkWriteNs);
  if (!sealed_.empty()) return;
  ahead_bytes_ = written_bytes + more_bytes;
  is_not_bulk_ = open_bytes - ahead_bytes_ >= open_limit_bytes() / 2;
}

void Committer::seal_open(Trigger trigger) {
  image_.seal();
  ahead_bytes_ = 0;
  is_not_bulk_ = false;
  last_sealed_ = {next(last_sealed_.txn), last_sealed_.end, image_.progress().open_start};
  sealed_.push_back(trigger);
  requested_.reset();
  relief_owed_ |= congested_.exchange(false);
  progress_.notify_all();
}

void Committer::commit_oldest(Lock& lock) {
  const JournalPoint start = durable_point_;
  const Trigger trigger = sealed_.front();
  const bool relieves = std::exchange(relief_owed_, false);
  retry_now_ = false;
  lock.unlock();
  set_urgent(options_.threaded && (trigger == Trigger::kOutput || trigger == Trigger::kAnswer) && !relieves);
  if (relieves) options_.on_relief();

  const Clock::time_point began = Clock::now();
  const Result<JournalPoint> end = journal_.write(start);
  const Clock::time_point written = Clock::now();
  const int error = end ? journal_.flush().error() : end.error();
  const Clock::time_point flushed = Clock::now();
  if (error == 0) image_.progress().durable_end = end->position;
  note_outcome(error);

  lock.lock();
  if (error == 0) {
    ++stats_.by_trigger[static_cast<size_t>(trigger)];
    stats_.write.add(std::chrono::nanoseconds(written - began).count());
    stats_.flush.add(std::chrono::nanoseconds(flushed - written).count());
    stats_.whole.add(std::chrono::nanoseconds(flushed - began).count());
    stats_.journal_written_bytes += end->position - start.position;
    adapt_limits(end->position - start.position, std::chrono::nanoseconds(flushed - began).count(),
                 end->bulk_end != start.bulk_end);
    lock.unlock();
    durable_ = end->txn;
    options_.on_durable(end->txn, trigger);
    lock.lock();
    sealed_.pop_front();
    durable_point_ = *end;
  } else {
    ++stats_.failures;
    last_error_ = error;
  }
  progress_.notify_all();
}

uint64_t Committer::open_limit_bytes() const {
  return opened_at_ - awaited_at_ < kUnwatchedAfter ? limit_bytes_ : kUnwatchedFactor * limit_bytes_;
}

void Committer::adapt_limits(uint64_t bytes, uint64_t elapsed_ns, bool had_bulk) {
  fastest_ns_ = std::min(fastest_ns_, elapsed_ns);
  if (!had_bulk) return adapt_limit(bytes, elapsed_ns, fastest_ns_ + kBulkWriteNs);
  if (bytes < ahead_limit_bytes_ / 2) return;
  // Flushing a segment that has grown takes the file system beneath two more flushes of the device, and its name
  // another. A device with a large cache takes longer, the more has been written ahead.
  const bool was_quick = elapsed_ns <= 4 * fastest_ns_ + 3 * kBulkWriteNs;
  ahead_limit_bytes_ =
      std::clamp(was_quick ? 2 * ahead_limit_bytes_ : ahead_limit_bytes_ / 4 * 3, kMinLimitBytes, kMaxAheadBytes);
}

void Committer::adapt_limit(uint64_t bytes, uint64_t elapsed_ns, uint64_t allowed_ns) {
  if (bytes < limit_bytes_ / 2) return;  // too small to tell the disk's pace
  const uint64_t fitting_bytes = bytes / 1024 * allowed_ns / std::max<uint64_t>(elapsed_ns, 1) * 1024;
  limit_bytes_ =
      std::clamp((3 * limit_bytes_ + std::min(fitting_bytes, 4 * limit_bytes_)) / 4, kMinLimitBytes, kMaxLimitBytes);
}

void Committer::note_outcome(int error) {
  if (error == failure_) return;
  {
    const Lock lock(mutex_);
    failure_ = error;
    if (error != 0) congested_ = false;  // parked writers go on, to their EIO
  }
  options_.on_relief();
  options_.log(error == 0 ? "the journal can be written again"
                          : fmt::format("cannot write the journal: {}. Changes fail, and output that depends on "
                                        "them is held, until the disk works again",
                                        std::generic_category().message(error)));
}

}  // namespace xsync
