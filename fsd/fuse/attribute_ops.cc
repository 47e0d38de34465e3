// Requests about modes, owners, sizes and times. The kernel has checked that the caller may make each change.
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <string>

#include "fsd/fuse/ops.h"

namespace xsync::fuse {
namespace {

// Libraries size their buffers by st_blksize, and each buffer that they write is a request.
constexpr blksize_t kPreferredWriteBytes = 64 << 10;

timespec to_timespec(Time time) { return {time.sec, time.nsec}; }

Time time_to_set(const timespec& time, bool now) {
  return now ? Time{0, UTIME_NOW} : Time{time.tv_sec, static_cast<uint32_t>(time.tv_nsec)};
}

// Without execute permission for the group, the set-gid bit gives no privilege and stays.
uint32_t without_set_id_bits(uint32_t mode) { return mode & ~((mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID); }

void reply_attr(fuse_req_t req, const Result<Attr>& attr) {
  if (!attr) return reply_status(req, Errno{attr.error()});
  const struct stat status = to_stat(*attr);
  fuse_reply_attr(req, &status, attr_cache_seconds(context_of(req), attr->ino));
}

void on_getattr(fuse_req_t req, fuse_ino_t ino, fuse_file_info* /*file*/) {
  reply_attr(req, context_of(req).fs.getattr(Ino{ino}));
}

AttrChange requested_change(const struct stat& wanted, uint32_t valid) {
  AttrChange change;
  if ((valid & FATTR_MODE) != 0) change.mode = wanted.st_mode & ALLPERMS;
  if ((valid & FATTR_UID) != 0) change.uid = wanted.st_uid;
  if ((valid & FATTR_GID) != 0) change.gid = wanted.st_gid;
  if ((valid & FATTR_SIZE) != 0) change.size_bytes = wanted.st_size;
  if ((valid & FATTR_ATIME) != 0) change.atime = time_to_set(wanted.st_atim, (valid & FATTR_ATIME_NOW) != 0);
  if ((valid & FATTR_MTIME) != 0) change.mtime = time_to_set(wanted.st_mtim, (valid & FATTR_MTIME_NOW) != 0);
  return change;
}

// A request that sets nothing is chown(-1, -1), which clears the bits, or comes just before a write, which clears them
// itself. The kernel lets anyone make the former, so it counts only from those who could chmod.
bool clears_set_id_bits(const Attr& attr, uint32_t valid, uid_t caller) {
  if (S_ISDIR(attr.mode)) return false;
  return (valid & FATTR_KILL_SUIDGID) != 0 || (valid == 0 && (caller == 0 || caller == attr.uid));
}

Result<Attr> set_attributes(Context& context, Ino ino, const struct stat& wanted) {
  const uint32_t valid = context.request->arguments<fuse_setattr_in>().valid;
  const Result<Attr> before = context.fs.getattr(ino);
  XSYNC_TRY(before);
  AttrChange change = requested_change(wanted, valid);

  std::string acl_xattr;
  XattrChange acl_change;
  if (change.mode) {
    Result<std::optional<Acl>> access = read_acl(context.fs, ino, kAccessAclName);
    XSYNC_TRY(access);
    if (std::optional<Acl>& acl = *access) {
      acl->set_permissions(*change.mode);
      acl_change = {kAccessAclName, acl_xattr = acl->to_xattr()};
      change.xattrs = {&acl_change, 1};
    }
  }
  if (clears_set_id_bits(*before, valid, context.request->header().uid)) {
    change.mode = without_set_id_bits(change.mode.value_or(before->mode & ALLPERMS));
  }
  return context.fs.setattr(ino, change);
}

void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat* wanted, int /*valid*/, fuse_file_info* /*file*/) {
  reply_attr(req, set_attributes(context_of(req), Ino{ino}, *wanted));
}

void on_statfs(fuse_req_t req, fuse_ino_t /*ino*/) {
  const Result<Space> space = context_of(req).fs.space();
  if (!space) return reply_status(req, Errno{space.error()});
  struct statvfs status{};
  status.f_bsize = status.f_frsize = kBlockBytes;
  status.f_blocks = space->total_bytes / kBlockBytes;
  status.f_bfree = status.f_bavail = space->free_bytes / kBlockBytes;
  // Only space limits the number of inodes, but installers refuse a file system that reports none free.
  status.f_ffree = status.f_favail = status.f_bfree;
  status.f_files = space->inodes + status.f_ffree;
  status.f_namemax = kMaxNameBytes;
  fuse_reply_statfs(req, &status);
}

}  // namespace

struct stat to_stat(const Attr& attr) {
  struct stat status{};
  status.st_ino = raw(attr.ino);
  status.st_mode = attr.mode;
  status.st_nlink = attr.nlink;
  status.st_uid = attr.uid;
  status.st_gid = attr.gid;
  status.st_rdev = attr.rdev;
  status.st_size = static_cast<off_t>(attr.size_bytes);
  status.st_blocks = static_cast<blkcnt_t>((attr.allocated_bytes + S_BLKSIZE - 1) / S_BLKSIZE);
  status.st_blksize = S_ISREG(attr.mode) ? kPreferredWriteBytes : kBlockBytes;
  status.st_atim = to_timespec(attr.atime);
  status.st_mtim = to_timespec(attr.mtime);
  status.st_ctim = to_timespec(attr.ctime);
  return status;
}

Status drop_set_id_bits(Context& context, Ino ino) {
  const Result<Attr> attr = context.fs.getattr(ino);
  XSYNC_TRY(attr);
  const uint32_t mode = without_set_id_bits(attr->mode);
  if (mode == attr->mode) return {};
  XSYNC_TRY(context.fs.setattr(ino, {.mode = mode & ALLPERMS}));
  // The answer to a write carries no mode, and the kernel would go on honouring the old one.
  context.device.expire_attributes(ino);
  return {};
}

void add_attribute_ops(fuse_lowlevel_ops& ops) {
  ops.getattr = on_getattr;
  ops.setattr = on_setattr;
  ops.statfs = on_statfs;
}

}  // namespace xsync::fuse
