// Requests about names: finding, listing, making, moving and removing them.
#include <fcntl.h>
#include <sys/stat.h>

#include <string>
#include <vector>

#include "fsd/fuse/ops.h"

namespace xsync::fuse {
namespace {

// The entry that gives the kernel a reference to the inode.
fuse_entry_param hand_over(Context& context, const Attr& attr) {
  context.known.add(attr.ino);
  context.outbox.note_shown(attr.ino);
  return {.ino = raw(attr.ino),
          .attr = to_stat(attr),
          .attr_timeout = attr_cache_seconds(context, attr.ino),
          .entry_timeout = kCacheSeconds};
}

void reply_entry(fuse_req_t req, const Result<Attr>& attr) {
  if (!attr) return reply_status(req, Errno{attr.error()});
  const fuse_entry_param entry = hand_over(context_of(req), *attr);
  fuse_reply_entry(req, &entry);
}

void on_lookup(fuse_req_t req, fuse_ino_t parent, const char* name) {
  const Result<Attr> attr = context_of(req).fs.lookup(Ino{parent}, name);
  if (attr.error() != ENOENT) return reply_entry(req, attr);
  // Unlike the error, an entry without an inode is cached.
  const fuse_entry_param absent{.entry_timeout = kCacheSeconds};
  fuse_reply_entry(req, &absent);
}

void on_forget(fuse_req_t req, fuse_ino_t ino, uint64_t count) {
  Context& context = context_of(req);
  if (context.known.forget(Ino{ino}, count)) context.fs.forget(Ino{ino});
  fuse_reply_none(req);
}

// Makes an inode with the owner, mode and ACLs that the caller and the directory give it. With no name it is an
// O_TMPFILE. The kernel has already cleared a set-gid bit that the caller may not have.
Result<Attr> make(fuse_req_t req, Ino parent, std::optional<std::string_view> name, NewInode inode) {
  Context& context = context_of(req);
  if (context.applied) return context.fs.getattr(context.applied->ino);

  const Result<Attr> directory = context.fs.getattr(parent);
  XSYNC_TRY(directory);
  const fuse_ctx& caller = *fuse_req_ctx(req);
  const bool inherits_group = (directory->mode & S_ISGID) != 0;
  inode.uid = caller.uid;
  inode.gid = inherits_group ? directory->gid : caller.gid;
  if (inherits_group && S_ISDIR(inode.mode)) inode.mode |= S_ISGID;

  std::string default_xattr;
  std::string access_xattr;
  std::vector<XattrChange> xattrs;
  if (!S_ISLNK(inode.mode)) {
    Result<std::optional<Acl>> inherited = read_acl(context.fs, parent, kDefaultAclName);
    XSYNC_TRY(inherited);
    if (std::optional<Acl>& acl = *inherited) {
      if (S_ISDIR(inode.mode)) xattrs.push_back({kDefaultAclName, default_xattr = acl->to_xattr()});
      inode.mode &= ~ACCESSPERMS | acl->permissions();
      acl->set_permissions(inode.mode);
      if (acl->extended()) xattrs.push_back({kAccessAclName, access_xattr = acl->to_xattr()});
    } else {
      inode.mode &= ~caller.umask;
    }
  }
  inode.xattrs = xattrs;
  return name ? context.fs.make(parent, *name, inode) : context.fs.make_unnamed(inode);
}

void on_mknod(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode, dev_t rdev) {
  reply_entry(req, make(req, Ino{parent}, name, {.mode = mode, .rdev = rdev}));
}

void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode) {
  reply_entry(req, make(req, Ino{parent}, name, {.mode = S_IFDIR | (mode & ALLPERMS)}));
}

void on_symlink(fuse_req_t req, const char* target, fuse_ino_t parent, const char* name) {
  reply_entry(req, make(req, Ino{parent}, name, {.mode = S_IFLNK | ACCESSPERMS, .target = target}));
}

// The page cache costs a new file a GETXATTR, a copy of each byte, and a second WRITE for each unaligned one. Only a
// write-only descriptor does without it, since no other can be mapped. Logs keep it, as they are often followed.
bool is_better_uncached(int open_flags) { return (open_flags & (O_ACCMODE | O_APPEND | O_DIRECT)) == O_WRONLY; }

// Also TMPFILE: see Session::dispatch().
void on_create(fuse_req_t req, fuse_ino_t parent, const char* name, mode_t mode, fuse_file_info* file) {
  Context& context = context_of(req);
  const bool named = context.request->opcode() == FUSE_CREATE;
  const Result<Attr> attr =
      make(req, Ino{parent}, named ? std::optional<std::string_view>(name) : std::nullopt, {.mode = mode});
  if (!attr) return reply_status(req, Errno{attr.error()});
  fuse_entry_param entry = hand_over(context, *attr);
  // The kernel takes one link away from a new O_TMPFILE, and warns if there is none to take.
  entry.attr.st_nlink = 1;
  file->keep_cache = 1;
  if (context.uncached_writes && is_better_uncached(file->flags)) {
    file->direct_io = 1;
    file->fh = kUncachedHandle;
  }
  fuse_reply_create(req, &entry, file);
}

void on_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char* name) {
  Context& context = context_of(req);
  reply_entry(req, context.applied ? context.fs.getattr(Ino{ino}) : context.fs.link(Ino{ino}, Ino{parent}, name));
}

void on_unlink(fuse_req_t req, fuse_ino_t parent, const char* name) {
  Context& context = context_of(req);
  reply_status(req, context.applied ? Status{} : context.fs.unlink(Ino{parent}, name));
}

void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char* name) {
  Context& context = context_of(req);
  reply_status(req, context.applied ? Status{} : context.fs.rmdir(Ino{parent}, name));
}

void on_rename(fuse_req_t req, fuse_ino_t parent, const char* name, fuse_ino_t new_parent, const char* new_name,
               unsigned flags) {
  Context& context = context_of(req);
  if (context.applied) return reply_status(req, {});
  reply_status(req, context.fs.rename(Ino{parent}, name, Ino{new_parent}, new_name, flags));
}

// Whether following the link can lead out of the directory that holds it.
bool may_leave(std::string_view target) {
  return target.starts_with('/') || ("/" + std::string(target) + "/").find("/../") != std::string::npos;
}

void on_readlink(fuse_req_t req, fuse_ino_t ino) {
  Context& context = context_of(req);
  const Result<std::string> target = context.fs.readlink(Ino{ino});
  if (!target) return reply_status(req, Errno{target.error()});
  if (may_leave(*target)) context.outbox.note_leaving_link();
  note_access(context, Ino{ino});
  fuse_reply_readlink(req, target->c_str());
}

// These two return the bytes that the entry needs, and add it only if `room` has that many.
size_t add_plain_entry(fuse_req_t req, const DirEntry& entry, const char* name, std::span<char> room) {
  struct stat attr{};
  attr.st_ino = raw(entry.ino);
  attr.st_mode = entry.type;
  return fuse_add_direntry(req, room.data(), room.size(), name, &attr, static_cast<off_t>(entry.next_offset));
}

size_t add_entry_with_attributes(fuse_req_t req, const DirEntry& entry, const char* name, std::span<char> room) {
  const size_t needed_bytes = fuse_add_direntry_plus(req, nullptr, 0, name, nullptr, 0);
  if (needed_bytes > room.size()) return needed_bytes;

  // The kernel takes no reference to "." or "..". A damaged inode is still listed, and fails when it is looked up.
  fuse_entry_param full{};
  full.attr.st_ino = raw(entry.ino);
  full.attr.st_mode = entry.type;
  if (entry.name != "." && entry.name != "..") {
    Context& context = context_of(req);
    if (const Result<Attr> attr = context.fs.getattr(entry.ino)) full = hand_over(context, *attr);
  }
  return fuse_add_direntry_plus(req, room.data(), room.size(), name, &full, static_cast<off_t>(entry.next_offset));
}

template <auto AddEntry>
void on_readdir(fuse_req_t req, fuse_ino_t ino, size_t size_bytes, off_t offset, fuse_file_info* /*file*/) {
  Context& context = context_of(req);
  const std::span<char> buffer = context.scratch.first(std::min(size_bytes, context.scratch.size()));
  size_t used_bytes = 0;
  std::string name;
  const Status listed = context.fs.readdir(Ino{ino}, offset, [&](const DirEntry& entry) {
    name = entry.name;
    const size_t needed_bytes = AddEntry(req, entry, name.c_str(), buffer.subspan(used_bytes));
    if (needed_bytes > buffer.size() - used_bytes) return false;
    used_bytes += needed_bytes;
    return true;
  });
  // An error after some entries comes again when the kernel asks for the rest.
  if (!listed && used_bytes == 0) return reply_status(req, listed);
  if ((context.request->arguments<fuse_read_in>().flags & O_NOATIME) == 0) note_access(context, Ino{ino});
  fuse_reply_buf(req, buffer.data(), used_bytes);
}

}  // namespace

void add_name_ops(fuse_lowlevel_ops& ops) {
  ops.lookup = on_lookup;
  ops.forget = on_forget;
  ops.mknod = on_mknod;
  ops.mkdir = on_mkdir;
  ops.symlink = on_symlink;
  ops.create = on_create;
  ops.link = on_link;
  ops.unlink = on_unlink;
  ops.rmdir = on_rmdir;
  ops.rename = on_rename;
  ops.readlink = on_readlink;
  ops.readdir = on_readdir<add_plain_entry>;
  ops.readdirplus = on_readdir<add_entry_with_attributes>;
}

}  // namespace xsync::fuse
