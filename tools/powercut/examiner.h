// Mounts crash images, one after another on the same loop device, and runs the checker on them.
#pragma once

#include <functional>

#include "tools/powercut/crash_image.h"
#include "tools/powercut/experiment.h"
#include "tools/powercut/site.h"
#include "tools/powercut/verdict.h"

namespace xsync::rig {

// How one mount and one run of the checker ended.
struct Trial {
  bool mounted = false;
  std::optional<int> status;  // the checker's, unless it hung
  std::string message;
};

class Examiner {
 public:
  Examiner(const Experiment& experiment, const DiskHistory& history, const Site& site, Seconds patience);

  Finding examine(const Cut& cut);

  // Runs the checker once, with all the output up to the cut.
  Trial try_cut(const Cut& cut);

  // Mounts the image and calls `look`. Throws if it will not mount.
  void keep_mounted(const Cut& cut, const std::function<void()>& look);

 private:
  void load(const Cut& cut, const std::vector<Piece>& recovery);
  std::vector<Piece> interrupted_recovery(const Cut& cut);
  Trial try_loaded_image(const std::string& output);
  std::string output_before(const Cut& cut) const;

  const Experiment& experiment_;
  const DiskHistory& history_;
  const Site& site_;
  const Seconds patience_;
  CrashImage image_;
  LoopDevice device_;
  std::unique_ptr<RequestLog> recovery_log_;  // holds the bytes of interrupted_recovery()'s pieces
};

}  // namespace xsync::rig
