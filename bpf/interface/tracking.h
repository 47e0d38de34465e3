// What the daemon asks of the tracker: when may this answer leave?
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>

#include "libxsync/base/types.h"

namespace xsync::tracker {

// What an answer tells its caller.
enum class Reveals {
  kChange,       // the request changed something, or is an fsync or its kin
  kInode,        // the data or attributes of one inode: READ, GETATTR, READDIR, GETXATTR, LSEEK
  kNames,        // anything else that depends on the tree: LOOKUP, STATFS, a change that failed
  kLeavingLink,  // a READLINK whose target is absolute or has a ".." in it
};

// Why an answer waits for its commit.
enum class Lateness : uint8_t {
  kSynchronous,   // the mount has no tracker
  kUntracked,     // the caller is exempt, is only now becoming a member, or in compat mode is outside every tree
  kSharesMemory,  // the caller shares writable memory with the outside
  kWatched,       // an untracked process has the file open, mapped or watched, or was lent its pages
  kOpaque,        // some call or ring in progress could show any change to the outside
  kStopped,       // `xsync drain`, an unmount, or a tracker that is out of room
  kLeavingLink,   // a symlink may lead a change off the mount
  kChosen,        // compat: the tracker has found that a late write holds up fewer outputs; there is nothing to cure
};

struct Request {
  uint64_t unique;  // as in the FUSE header
  pid_t tid;        // as in the FUSE header
  Ino ino;
  Reveals reveals;
  Txn newest;  // the newest transaction that holds a change, this request's included
  Txn shown;   // at most `newest`: the last change to anything that this answer shows
};

// The daemon's request thread makes every call but note_durable() and may_cache().
class Tracking {
 public:
  virtual ~Tracking() = default;

  // Call first. The tracker may then leave this thread's own system calls alone.
  virtual void note_request_thread() {}

  // Call for each inode that an operation changed, before release_point() for that operation.
  virtual void note_change(Ino ino, Txn txn) = 0;

  // Call in the same way for each directory in which the kernel may have a name for a changed inode, unless
  // holds_every_reader(). Ino{0} says that they are not known.
  virtual void note_change_in(Ino /*directory*/) {}

  // Call after note_change() and before release_point(). The kernel must ask again for the attributes of each inode
  // that is passed to `expire`.
  virtual void expire_uncached(const std::function<void(Ino)>& /*expire*/) {}

  // Whether an answer may let the kernel cache the inode's attributes, and so let anyone use the inode without asking.
  virtual bool may_cache(Ino /*ino*/, Txn /*last_change*/) const { return true; }

  // Call from any thread once `txn` is on stable storage, and before answering the gate.
  virtual void note_durable(Txn txn) = 0;

  // The transaction that must be durable before the answer leaves. Txn{0} is an early answer: the tracker has taken
  // the caller's dependency in hand.
  virtual Txn release_point(const Request& request) = 0;

  // Whether the write that ends at this offset is its call's last, and its caller is about to wait for the commit.
  virtual bool ends_late_write(uint64_t /*unique*/, pid_t /*tid*/, uint64_t /*end*/) const { return false; }

  // Why the latest release_point() was not an early answer.
  virtual Lateness lateness() const { return Lateness::kUntracked; }

  // The dependency of the process that made this request, or Txn{0} if it has none.
  virtual Txn dependency_of(uint64_t unique, pid_t tid) = 0;

  // False if processes that cannot be held share the kernel's caches with those that get early answers. The adapter
  // then makes every access to an inode whose last change is not durable come to the daemon. It never changes.
  virtual bool holds_every_reader() const { return true; }

  // True if the tracker itself gives the newest transaction to a caller of fsync or its kin on the mount. The adapter
  // then tells the kernel to stop sending those requests. It never changes.
  virtual bool follows_syncs() const { return false; }

  // A number that changes when the kernel is about to queue a request, if the tracker can tell. It is only a hint.
  virtual std::optional<uint64_t> requests_sent() const { return std::nullopt; }

  // Says whether the request thread is about to poll or to sleep. While it polls, callers may poll for their answers.
  virtual void note_polling(bool /*polls*/) {}
};

// No tracker: a change, and any answer that shows one, leaves once it is durable, as on a synchronous mount.
class Untracked final : public Tracking {
 public:
  void note_change(Ino /*ino*/, Txn /*txn*/) override {}
  void note_durable(Txn /*txn*/) override {}
  Txn release_point(const Request& request) override { return request.shown; }
  Lateness lateness() const override { return Lateness::kSynchronous; }
  Txn dependency_of(uint64_t /*unique*/, pid_t /*tid*/) override { return Txn{0}; }
};

}  // namespace xsync::tracker
