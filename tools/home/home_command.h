// `xsync home`.
#pragma once

#include "tools/cli/command.h"

namespace xsync::home {

void add_home_command(cli::Command& root);

}  // namespace xsync::home
