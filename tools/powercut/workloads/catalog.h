// The workloads that ship with the rig.
#pragma once

#include <span>

#include "tools/powercut/workloads/workload.h"

namespace xsync::rig {

struct Workload {
  std::string_view name;
  std::string_view summary;
  uint64_t default_steps;
  void (*perform)(Phase phase, uint64_t steps);
  std::string_view program;  // that it needs, if any
  std::string_view package;
  bool has_client = false;
};

std::span<const Workload> all_workloads();

// Throws for an unknown name.
const Workload& find_workload(std::string_view name);

// Works in the current directory, and returns the exit status. With 0 steps it takes the default.
int run_phase(const Workload& workload, std::string_view phase, uint64_t steps);

}  // namespace xsync::rig
