#include "tools/powercut/examiner.h"

#include "tools/powercut/guest.h"

namespace xsync::rig {
namespace {

// Nothing for a checker that failed without naming a verdict.
std::optional<Verdict> verdict_of(const Trial& trial) {
  if (!trial.mounted) return Verdict::kWillNotMount;
  if (!trial.status) return Verdict::kCheckerHung;
  switch (*trial.status) {
    case 0:
      return Verdict::kFine;
    case kLostStatus:
      return Verdict::kLostAfterOutput;
    case kOutOfOrderStatus:
      return Verdict::kOutOfOrder;
    case kCorruptStatus:
      return Verdict::kCorrupt;
    default:
      return std::nullopt;
  }
}

}  // namespace

Examiner::Examiner(const Experiment& experiment, const DiskHistory& history, const Site& site, Seconds patience)
    : experiment_(experiment), history_(history), site_(site), patience_(patience), image_(history), device_(image_) {}

Finding Examiner::examine(const Cut& cut) {
  const std::vector<Piece> recovery = interrupted_recovery(cut);
  const std::string output = output_before(cut);
  load(cut, recovery);
  const Trial trial = try_loaded_image(output);
  std::optional<Verdict> verdict = verdict_of(trial);
  if (!verdict && !output.empty()) {
    // If the image passes when nothing has been promised, then its only fault is to lack what was.
    load(cut, recovery);
    if (try_loaded_image("").status == 0) verdict = Verdict::kLostAfterOutput;
  }
  return {cut, verdict.value_or(Verdict::kCorrupt), verdict == Verdict::kFine ? "" : trial.message};
}

Trial Examiner::try_cut(const Cut& cut) {
  load(cut, interrupted_recovery(cut));
  return try_loaded_image(output_before(cut));
}

void Examiner::keep_mounted(const Cut& cut, const std::function<void()>& look) {
  load(cut, interrupted_recovery(cut));
  Mounted mounted(site_, device_, experiment_.recover);
  mounted.require(patience_);
  look();
}

void Examiner::load(const Cut& cut, const std::vector<Piece>& recovery) {
  wait_until_unused(device_);
  device_.drop_caches();
  image_.load(cut);
  image_.apply(recovery);
  // udev may have read the device in between.
  device_.drop_caches();
}

std::vector<Piece> Examiner::interrupted_recovery(const Cut& cut) {
  if (cut.recovery_seed == 0) return {};
  load(cut, {});
  image_.start_log();
  Mounted mounted(site_, device_, experiment_.recover);
  // An image that will not mount gets its verdict at the next attempt.
  const bool recovered = !mounted.refusal(patience_);
  recovery_log_ = image_.take_log();
  return recovered ? survivors_of_recovery(recovery_log_->events, cut.recovery_seed) : std::vector<Piece>();
}

Trial Examiner::try_loaded_image(const std::string& output) {
  if (!experiment_.kernel.empty()) return Guest(site_, experiment_, device_).check(output, patience_);
  // Declared first, so that it is waited for last: a checker that is stuck in a daemon dies only after that.
  std::optional<Job> checker;
  Mounted mounted(site_, device_, experiment_.recover);
  if (const std::optional<std::string> reason = mounted.refusal(patience_)) return {.message = *reason};
  checker.emplace(JobSpec{experiment_.check, site_.top(), site_.workload_variables(), output});
  const std::optional<int> status = checker->wait(patience_);
  Trial trial{true, status, checker->output()};
  checker->kill();
  return trial;
}

std::string Examiner::output_before(const Cut& cut) const { return output_of(history_.events().first(cut.event)); }

}  // namespace xsync::rig
