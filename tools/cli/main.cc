// The `xsync` command: the list of its subcommands.
#include "tools/cli/command.h"
#include "tools/disk/command.h"

int main(int argc, char** argv) {
  using namespace xsync;
  return cli::Command::main(argc, argv, [](cli::Command& root) {
    root.examples(
        "  xsync init ~/store && sudo xsync mount ~/store ~/work\n"
        "  xsync status ~/work\n"
        "  sudo umount ~/work");
    rig::add_disk_command(root);
  });
}
