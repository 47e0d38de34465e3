// The requests of libxsync.
#include <cstring>
#include <numeric>

#include "fsd/fuse/ops.h"
#include "libxsync/api/ioctl.h"

namespace xsync::fuse {
namespace {

uint64_t commits_by(const CommitStats& commits, Trigger trigger) {
  return commits.by_trigger[static_cast<size_t>(trigger)];
}

xsync_stats current_stats(const Context& context) {
  const EngineStats engine = context.fs.stats();
  xsync_stats stats{};
  stats.flags =
      (context.options.tracked ? XSYNC_STATS_TRACKED : 0) | (context.fs.failure() != 0 ? XSYNC_STATS_DISK_FAILED : 0);
  stats.durable = raw(context.fs.durable());
  stats.newest = raw(context.fs.newest());
  stats.commits = std::accumulate(engine.commits.by_trigger.begin(), engine.commits.by_trigger.end(), uint64_t{0});
  stats.commits_for_output = commits_by(engine.commits, Trigger::kOutput);
  stats.commits_for_answers = commits_by(engine.commits, Trigger::kAnswer);
  stats.commit_total_ns = engine.commits.whole.total_ns;
  stats.commit_max_ns = engine.commits.whole.max_ns;
  stats.flushes = engine.flushes;
  stats.journal_written_bytes = engine.commits.journal_written_bytes;
  return stats;
}

void reply_dependency(fuse_req_t req) {
  const Context& context = context_of(req);
  const Txn dependency = context.tracking.dependency_of(context.request->id(), fuse_req_ctx(req)->pid);
  const xsync_txn txn = dependency > context.fs.durable() ? raw(dependency) : 0;
  fuse_reply_ioctl(req, 0, &txn, sizeof txn);
}

void reply_when_durable(fuse_req_t req, Txn txn) {
  Context& context = context_of(req);
  // Nothing would ever commit a transaction that has not begun.
  if (txn > context.fs.newest()) return reply_status(req, Errno{EINVAL});
  context.outbox.await(txn);
  fuse_reply_ioctl(req, 0, nullptr, 0);
}

void on_ioctl(fuse_req_t req, fuse_ino_t /*ino*/, unsigned command, void* /*address*/, fuse_file_info* /*file*/,
              unsigned /*flags*/, const void* input, size_t input_bytes, size_t /*output_bytes*/) {
  Context& context = context_of(req);
  if (command == XSYNC_IOC_STATS) {
    const xsync_stats stats = current_stats(context);
    fuse_reply_ioctl(req, 0, &stats, sizeof stats);
  } else if (command == XSYNC_IOC_DEPENDENCY) {
    reply_dependency(req);
  } else if (command == XSYNC_IOC_BARRIER) {
    reply_when_durable(req, context.fs.newest());
  } else if (xsync_txn txn = 0; command == XSYNC_IOC_WAIT && input_bytes == sizeof txn) {
    std::memcpy(&txn, input, sizeof txn);
    reply_when_durable(req, Txn{txn});
  } else {
    fuse_reply_err(req, ENOTTY);
  }
}

}  // namespace

void add_ioctl_ops(fuse_lowlevel_ops& ops) { ops.ioctl = on_ioctl; }

}  // namespace xsync::fuse
