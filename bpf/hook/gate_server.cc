#include "bpf/hook/gate_server.h"

#include <linux/fuse.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "bpf/interface/tracker.h"
#include "libxsync/base/failure.h"
#include "libxsync/base/urgency.h"
#include "libxsync/fuse/connection.h"

namespace xsync::gate {
namespace {

using fuse::bytes_of;

constexpr uint64_t kGateNode = 2;
constexpr uint64_t kForeverSeconds = uint64_t{1} << 32;

fuse_attr attributes_of(uint64_t node) {
  if (node == kGateNode) return {.ino = node, .size = tracker::kGateBytes, .mode = S_IFREG | 0400, .nlink = 1};
  return {.ino = node, .mode = S_IFDIR | 0500, .nlink = 2};
}

fuse_init_out negotiate() {
  return {
      .major = FUSE_KERNEL_VERSION,
      .minor = FUSE_KERNEL_MINOR_VERSION,
      // A direct read is then a background request, and no signal ends the wait for one, not even SIGKILL.
      .flags = FUSE_ASYNC_DIO,
      // The wait for a background slot can be killed, so there must always be a free one.
      .max_background = UINT16_MAX,
      .congestion_threshold = UINT16_MAX,
      .max_write = 4096,
  };
}

}  // namespace

GateServer::GateServer(int device, std::function<void(Txn)> want_commit)
    : device_(device), want_commit_(std::move(want_commit)), stop_(must(::eventfd(0, EFD_CLOEXEC), "make an eventfd")) {
  // This fails on a new connection, which has nothing to resend.
  fuse::ask_to_resend(device_);
  thread_ = std::thread([this] { serve(); });
}

GateServer::~GateServer() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void GateServer::open_up_to(Txn durable) {
  std::vector<uint64_t> released;
  {
    const std::lock_guard lock(mutex_);
    durable_ = std::max(durable_, durable);
    const auto end = parked_.upper_bound(durable_);
    for (auto read = parked_.begin(); read != end; ++read) released.push_back(read->second);
    parked_.erase(parked_.begin(), end);
  }
  // An error, because a short read would make the kernel try the page cache next.
  for (const uint64_t unique : released) answer(unique, EIO);
}

void GateServer::serve() {
  set_urgent(true);
  std::array<char, FUSE_MIN_READ_BUFFER> buffer;
  std::array<pollfd, 2> waits{{{device_, POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (waits[1].revents == 0) {
    if (::poll(waits.data(), waits.size(), -1) < 0 || waits[0].revents == 0) continue;
    const ssize_t got = ::read(device_, buffer.data(), buffer.size());
    if (got > 0) handle(fuse::Message({buffer.data(), static_cast<size_t>(got)}));
    if (got < 0 && errno == ENODEV) return;
  }
}

void GateServer::handle(const fuse::Message& request) {
  const fuse_in_header& header = request.header();
  switch (header.opcode) {
    case FUSE_READ: {
      const auto read = request.arguments<fuse_read_in>();
      // Anything longer is a debugger looking at the keeper's mapping.
      return read.size == 1 ? park(header.unique, Txn{read.offset}) : answer(header.unique, EIO);
    }
    case FUSE_INIT:
      return answer(header.unique, 0, bytes_of(negotiate()));
    case FUSE_LOOKUP:
      return answer(header.unique, 0,
                    bytes_of(fuse_entry_out{.nodeid = kGateNode,
                                            .entry_valid = kForeverSeconds,
                                            .attr_valid = kForeverSeconds,
                                            .attr = attributes_of(kGateNode)}));
    case FUSE_GETATTR:
      return answer(header.unique, 0,
                    bytes_of(fuse_attr_out{.attr_valid = kForeverSeconds, .attr = attributes_of(header.nodeid)}));
    case FUSE_OPEN:
      // Without this flag, each process that closes the file would wait for a server.
      return answer(header.unique, 0, bytes_of(fuse_open_out{.open_flags = FOPEN_NOFLUSH}));
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
      return;
    default:
      return answer(header.unique, ENOSYS);
  }
}

void GateServer::park(uint64_t unique, Txn txn) {
  std::unique_lock lock(mutex_);
  const bool durable = txn <= durable_;
  if (!durable) parked_.emplace(txn, unique);
  lock.unlock();
  durable ? answer(unique, EIO) : want_commit_(txn);
}

void GateServer::answer(uint64_t unique, int error, std::string_view body) const {
  // This fails only if the request is gone: another server took it over, or the connection was aborted.
  fuse::send_answer(device_, unique, error, body);
}

}  // namespace xsync::gate
