#include "bpf/tracker.h"

#include "fsd/base/failure.h"

namespace xsync::tracker {

std::optional<std::string> Tracker::obstacle() { return "this build has no BPF programs"; }

std::unique_ptr<Tracker> Tracker::load(const Options& /*options*/) {
  throw Failure(ExitCode::kNotAllowed, *obstacle());
}

}  // namespace xsync::tracker
