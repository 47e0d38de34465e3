// The outcome of a run, for people and for programs.
#pragma once

#include "tools/powercut/verdict.h"

namespace xsync::rig {

struct Outcome {
  const Recording& recording;
  std::string recording_path;  // empty if it was not kept
  uint64_t seed = 0;
  size_t planned_images = 0;
  double seconds = 0;  // spent on the images
  std::vector<Finding> findings;
  std::vector<std::string> notes;

  size_t count(Verdict verdict) const;
  bool all_fine() const { return count(Verdict::kFine) == findings.size(); }
};

std::string text_report(const Outcome& outcome);
std::string json_report(const Outcome& outcome);
std::string junit_report(const Outcome& outcome);
std::string html_report(const Outcome& outcome);

}  // namespace xsync::rig
