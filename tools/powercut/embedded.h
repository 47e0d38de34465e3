// Files of this folder that are built into the program, so that it needs nothing installed beside it.
#pragma once

#include <string_view>

namespace xsync::rig {

extern const std::string_view kGuestScript;
extern const std::string_view kReportPage;
extern const std::string_view kGitScript;
extern const std::string_view kMariadbScript;

}  // namespace xsync::rig
