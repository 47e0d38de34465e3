// Requests about extended attributes, ACLs among them.
#include <sys/stat.h>

#include <string>

#include "fsd/fuse/ops.h"

namespace xsync::fuse {
namespace {

constexpr std::string_view kTrustedPrefix = "trusted.";

bool is_acl_name(std::string_view name) { return name == kAccessAclName || name == kDefaultAclName; }

// The kernel checks access to these namespaces only, so a name in any other would be writable by the wrong people.
Status check_namespace(std::string_view name) {
  if (is_acl_name(name)) return {};
  for (const std::string_view prefix : {std::string_view("user."), std::string_view("security."), kTrustedPrefix}) {
    if (name == prefix) return Errno{EINVAL};
    if (name.starts_with(prefix)) return {};
  }
  return Errno{EOPNOTSUPP};
}

// A size of 0 asks how large the value is.
void reply_value(fuse_req_t req, const Result<std::string>& value, size_t size_bytes) {
  if (!value) {
    fuse_reply_err(req, value.error());
  } else if (size_bytes == 0) {
    fuse_reply_xattr(req, value->size());
  } else if (value->size() > size_bytes) {
    fuse_reply_err(req, ERANGE);
  } else {
    fuse_reply_buf(req, value->data(), value->size());
  }
}

void on_getxattr(fuse_req_t req, fuse_ino_t ino, const char* name, size_t size_bytes) {
  if (const Status known = check_namespace(name); !known) return reply_status(req, known);
  reply_value(req, context_of(req).fs.getxattr(Ino{ino}, name), size_bytes);
}

std::string without_trusted_names(std::string_view names) {
  std::string visible;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, std::min(names.find('\0'), names.size() - 1) + 1);
    if (!name.starts_with(kTrustedPrefix)) visible += name;
    names.remove_prefix(name.size());
  }
  return visible;
}

void on_listxattr(fuse_req_t req, fuse_ino_t ino, size_t size_bytes) {
  Result<std::string> names = context_of(req).fs.listxattr(Ino{ino});
  if (names && fuse_req_ctx(req)->uid != 0) *names = without_trusted_names(*names);
  reply_value(req, names, size_bytes);
}

Status change_xattr(FileSystem& fs, Ino ino, const XattrChange& xattr, std::optional<uint32_t> mode = std::nullopt) {
  XSYNC_TRY(fs.setattr(ino, {.mode = mode, .xattrs = {&xattr, 1}}));
  return {};
}

// The mode follows the ACL in the same operation. An ACL that says no more than the mode is not stored.
Status set_access_acl(FileSystem& fs, Ino ino, std::string_view value, bool clear_set_gid) {
  const Result<Acl> acl = Acl::parse(value);
  XSYNC_TRY(acl);
  const Result<Attr> attr = fs.getattr(ino);
  XSYNC_TRY(attr);
  const uint32_t kept_bits = clear_set_gid ? S_ISUID | S_ISVTX : S_ISUID | S_ISGID | S_ISVTX;
  const XattrChange xattr{kAccessAclName, acl->extended() ? std::optional(value) : std::nullopt};
  return change_xattr(fs, ino, xattr, (attr->mode & kept_bits) | acl->permissions());
}

Status remove_xattr(Context& context, Ino ino, std::string_view name) {
  if (context.applied) return {};
  XSYNC_TRY(check_namespace(name));
  // Removing an ACL that is not there succeeds.
  return is_acl_name(name) ? change_xattr(context.fs, ino, {name, std::nullopt}) : context.fs.removexattr(ino, name);
}

void on_removexattr(fuse_req_t req, fuse_ino_t ino, const char* name) {
  reply_status(req, remove_xattr(context_of(req), Ino{ino}, name));
}

}  // namespace

Status set_xattr(Context& context) {
  if (context.applied) return {};
  const Message& request = *context.request;
  const auto arguments = request.arguments<fuse_setxattr_in>();
  const std::string_view name = request.name(sizeof arguments);
  const std::string_view value = request.body(sizeof arguments + name.size() + 1).substr(0, arguments.size);
  XSYNC_TRY(check_namespace(name));
  if (name == kAccessAclName) {
    const bool clear_set_gid = (arguments.setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID) != 0;
    return set_access_acl(context.fs, request.ino(), value, clear_set_gid);
  }
  if (name == kDefaultAclName) XSYNC_TRY(Acl::parse(value));
  return context.fs.setxattr(request.ino(), name, value, static_cast<int>(arguments.flags));
}

Result<std::optional<Acl>> read_acl(FileSystem& fs, Ino ino, std::string_view name) {
  const Result<std::string> xattr = fs.getxattr(ino, name);
  if (xattr.error() == ENODATA) return std::optional<Acl>{};
  XSYNC_TRY(xattr);
  Result<Acl> acl = Acl::parse(*xattr);
  XSYNC_TRY(acl);
  return std::optional(*std::move(acl));
}

void add_xattr_ops(fuse_lowlevel_ops& ops) {
  ops.getxattr = on_getxattr;
  ops.listxattr = on_listxattr;
  ops.removexattr = on_removexattr;
}

}  // namespace xsync::fuse
