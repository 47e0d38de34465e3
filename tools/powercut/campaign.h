// Examines the planned cuts, on several threads, until they or the time run out.
#pragma once

#include "tools/powercut/examiner.h"

namespace xsync::rig {

struct CampaignOptions {
  uint64_t jobs;
  Seconds budget;  // no image is begun after this, except the first; 0 is no limit
  Seconds patience;
  bool stop_at_failure;
};

// In the order of the timeline. Shows its progress if standard error is a terminal.
std::vector<Finding> run_campaign(const Experiment& experiment, const DiskHistory& history, const Site& site,
                                  const std::vector<Cut>& plan, const CampaignOptions& options);

}  // namespace xsync::rig
