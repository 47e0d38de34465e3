// What is run, and on what. A recording carries it, so that a replay needs nothing else.
#pragma once

#include <string>
#include <string_view>

namespace xsync::rig {

// Every field but the two names and the kernel is a shell command, and may be empty if it is marked optional.
struct Experiment {
  std::string file_system;
  // These see $DEVICE, $DIR (where to mount), $LOWER (a spare mount point) and $XSYNC (this program).
  std::string mkfs;
  std::string mount;
  std::string recover;  // mounts a crash image

  std::string workload;
  // These run in the file system's top directory, except the client.
  std::string setup;  // optional
  std::string run;
  std::string client;  // optional
  std::string check;

  std::string kernel;  // the guest's; empty on the host
};

// NAME=VALUE, each ended by a zero byte.
std::string encode_experiment(const Experiment& experiment);
Experiment decode_experiment(std::string_view bytes);

// Fills in the commands of a built-in file system. Throws for an unknown name.
void choose_file_system(Experiment& experiment, const std::string& name, const std::string& mkfs_options,
                        const std::string& mount_options);

}  // namespace xsync::rig
