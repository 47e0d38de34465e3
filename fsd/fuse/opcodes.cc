#include "fsd/fuse/opcodes.h"

#include <linux/fuse.h>

#include <algorithm>
#include <array>

namespace xsync::fuse {
namespace {

constexpr uint32_t kStatxOpcode = 52;  // protocol 7.39

constexpr auto kOpcodes = [] {
  using enum Effect;
  std::array<Opcode, kOpcodeLimit + 1> table{};
  table[FUSE_INIT] = {"init", kNone};
  table[FUSE_DESTROY] = {"destroy", kNone};
  table[FUSE_FORGET] = {"forget", kNone};
  table[FUSE_BATCH_FORGET] = {"batch_forget", kNone};
  table[FUSE_RELEASE] = {"release", kNone};
  table[FUSE_IOCTL] = {"ioctl", kNone};

  table[FUSE_GETATTR] = {"getattr", kShowsInode};
  table[FUSE_READ] = {"read", kShowsInode};
  table[FUSE_READLINK] = {"readlink", kShowsInode};
  table[FUSE_READDIR] = {"readdir", kShowsInode};
  table[FUSE_GETXATTR] = {"getxattr", kShowsInode};
  table[FUSE_LISTXATTR] = {"listxattr", kShowsInode};
  table[FUSE_LSEEK] = {"lseek", kShowsInode};
  table[FUSE_LOOKUP] = {"lookup", kShowsNames};
  table[FUSE_READDIRPLUS] = {"readdirplus", kShowsNames};
  table[FUSE_STATFS] = {"statfs", kShowsAll};

  table[FUSE_FSYNC] = {"fsync", kSyncs};
  table[FUSE_FSYNCDIR] = {"fsyncdir", kSyncs};
  table[FUSE_SYNCFS] = {"syncfs", kSyncs};

  table[FUSE_WRITE] = {"write", kChanges};
  table[FUSE_SETATTR] = {"setattr", kChanges};
  table[FUSE_FALLOCATE] = {"fallocate", kChanges};
  table[FUSE_CREATE] = {"create", kChangesOnce};
  table[FUSE_MKNOD] = {"mknod", kChangesOnce};
  table[FUSE_MKDIR] = {"mkdir", kChangesOnce};
  table[FUSE_SYMLINK] = {"symlink", kChangesOnce};
  table[FUSE_TMPFILE] = {"tmpfile", kChangesOnce};
  table[FUSE_LINK] = {"link", kChangesOnce};
  table[FUSE_UNLINK] = {"unlink", kChangesOnce};
  table[FUSE_RMDIR] = {"rmdir", kChangesOnce};
  table[FUSE_RENAME] = {"rename", kChangesOnce};
  table[FUSE_RENAME2] = {"rename2", kChangesOnce};
  table[FUSE_SETXATTR] = {"setxattr", kChangesOnce};
  table[FUSE_REMOVEXATTR] = {"removexattr", kChangesOnce};

  // An open file has no state here, so opening and closing cost no request, and a restart loses no handle.
  table[FUSE_OPEN] = {"open", kRefused};
  table[FUSE_OPENDIR] = {"opendir", kRefused};
  table[FUSE_FLUSH] = {"flush", kRefused};
  // A change that is applied cannot be taken back, so signals do not interrupt a request, as on a local disk.
  table[FUSE_INTERRUPT] = {"interrupt", kRefused};
  // The journal holds literal bytes, so the kernel's own copy loop costs the disk no more.
  table[FUSE_COPY_FILE_RANGE] = {"copy_file_range", kRefused};
  table[FUSE_POLL] = {"poll", kRefused};
  table[kStatxOpcode] = {"statx", kRefused};
  return table;
}();

}  // namespace

const Opcode& describe(uint32_t opcode) { return kOpcodes[std::min(opcode, kOpcodeLimit)]; }

}  // namespace xsync::fuse
