// `xsync mount`: checks the request, leaves the caller behind, and starts the supervisor.
#pragma once

#include <string>

#include "fsd/supervisor/mount_options.h"

namespace xsync::supervisor {

struct MountRequest {
  std::string store;
  std::string mount_point;
  MountOptions options;
  bool foreground = false;
};

// Returns once the mount is usable, or in the foreground once it is gone. Throws a Failure.
void launch(const MountRequest& request);

}  // namespace xsync::supervisor
