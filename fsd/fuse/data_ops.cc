// Requests about the contents of files.
#include <fcntl.h>

#include "fsd/fuse/ops.h"

namespace xsync::fuse {
namespace {

void on_read(fuse_req_t req, fuse_ino_t ino, size_t size_bytes, off_t offset, fuse_file_info* file) {
  Context& context = context_of(req);
  // Only a direct read by the kernel itself can be larger, and that may be short.
  size_bytes = std::min(size_bytes, context.scratch.size());
  const Result<size_t> read_bytes = context.fs.read(Ino{ino}, offset, context.scratch.first(size_bytes));
  if (!read_bytes) return reply_status(req, Errno{read_bytes.error()});
  if ((file->flags & O_NOATIME) == 0) note_access(context, Ino{ino});
  fuse_reply_buf(req, context.scratch.data(), *read_bytes);
}

Status write_data(Context& context, Ino ino, uint64_t offset, std::string_view bytes) {
  const auto arguments = context.request->arguments<fuse_write_in>();
  if ((arguments.write_flags & FUSE_WRITE_KILL_SUIDGID) != 0) XSYNC_TRY(drop_set_id_bits(context, ino));
  // Before a cached write the kernel removes file capabilities itself.
  if (arguments.fh == kUncachedHandle) {
    if (const Status removed = context.fs.removexattr(ino, "security.capability"); removed.error() != ENODATA) {
      XSYNC_TRY(removed);
    }
  }
  return context.fs.write(ino, offset, bytes);
}

// The kernel works out the offset of an append, under the inode's lock.
void on_write(fuse_req_t req, fuse_ino_t ino, const char* bytes, size_t size_bytes, off_t offset,
              fuse_file_info* /*file*/) {
  const Status written = write_data(context_of(req), Ino{ino}, offset, {bytes, size_bytes});
  if (!written) return reply_status(req, written);
  fuse_reply_write(req, size_bytes);
}

Status allocate(Context& context, Ino ino, int mode, uint64_t offset, uint64_t length_bytes) {
  // Unlike a write, this request does not say whether the caller is privileged.
  if (context.request->header().uid != 0) XSYNC_TRY(drop_set_id_bits(context, ino));
  return context.fs.fallocate(ino, mode, offset, length_bytes);
}

void on_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length_bytes,
                  fuse_file_info* /*file*/) {
  reply_status(req, allocate(context_of(req), Ino{ino}, mode, offset, length_bytes));
}

void on_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence, fuse_file_info* /*file*/) {
  if (offset < 0) return reply_status(req, Errno{ENXIO});
  const Result<uint64_t> found = context_of(req).fs.seek(Ino{ino}, offset, whence);
  if (!found) return reply_status(req, Errno{found.error()});
  fuse_reply_lseek(req, static_cast<off_t>(*found));
}

}  // namespace

void add_data_ops(fuse_lowlevel_ops& ops) {
  ops.read = on_read;
  ops.write = on_write;
  ops.fallocate = on_fallocate;
  ops.lseek = on_lseek;
}

}  // namespace xsync::fuse
