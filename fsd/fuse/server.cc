#include "fsd/fuse/server.h"

#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "fsd/fuse/dispatcher.h"
#include "fsd/fuse/opcodes.h"
#include "fsd/fuse/throttle.h"

namespace xsync::fuse {

class Server::Loop {
 public:
  Loop(tracker::Tracking& tracking, ServerOptions options)
      : tracking_(tracking),
        options_(std::move(options)),
        device_(options_.device_fd, options_.poll_us, tracking),
        state_(options_.state_fd),
        backlog_(state_, device_, options_.trusts_new_kernels) {}

  void wake() { device_.wake(); }
  void run(FileSystem& fs, maintenance::Service* maintenance);
  void stop();
  void stop_after_write_back();
  ServerStats stats() const;

 private:
  void serve(Dispatcher& dispatcher, FileSystem& fs);
  void admit(const Message& request, Dispatcher& dispatcher, const FileSystem& fs);
  void apply_held_changes(Dispatcher& dispatcher, const FileSystem& fs);

  tracker::Tracking& tracking_;
  ServerOptions options_;
  Device device_;
  SharedState state_;
  Backlog backlog_;
  Throttle throttle_;
  std::optional<Dispatcher> dispatcher_;  // it outlasts run(), as its workers may be waiting in the kernel
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> asked_to_stop_ = false;
  bool writing_back_to_stop_ = false;

  // Only the request thread writes these.
  std::array<std::atomic<uint64_t>, kOpcodeLimit + 1> requests_{};
  std::atomic<uint64_t> parked_answers_ = 0;
  std::atomic<uint64_t> parked_writes_ = 0;
};

void Server::Loop::run(FileSystem& fs, maintenance::Service* maintenance) {
  tracking_.note_request_thread();
  dispatcher_.emplace(fs, maintenance, tracking_, options_, state_, device_, backlog_);
  for (std::string& request : backlog_.take_over()) {
    dispatcher_->note_received(Message(request));
    dispatcher_->handle(Message(request), true);
  }
  device_.wake();  // a `sync` may be waiting already
  serve(*dispatcher_, fs);
  device_.end_urgency();
  stopping_ = true;
  apply_held_changes(*dispatcher_, fs);
  dispatcher_->finish();
  parked_answers_ = parked_writes_ = 0;
}

void Server::Loop::serve(Dispatcher& dispatcher, FileSystem& fs) {
  const std::span<char> buffer = backlog_.buffer();
  const std::function<void()> spare_work = [&] { fs.prepare(); };
  while (!stopping_) {
    if (options_.on_ready && dispatcher.initialized()) std::exchange(options_.on_ready, nullptr)();
    const Device::Received received = device_.receive(buffer, spare_work);
    if (received.event == Device::Event::kUnmounted) return;
    dispatcher.notice_stores();
    if (received.event == Device::Event::kRequest) {
      admit(Message(buffer.first(received.size_bytes)), dispatcher, fs);
    } else {
      dispatcher.resume();
      apply_held_changes(dispatcher, fs);
    }
    if (asked_to_stop_ && !std::exchange(writing_back_to_stop_, true)) {
      dispatcher.write_back_all([this] { stopping_ = true; });
    }
    dispatcher.serve_write_back();
    parked_answers_.store(dispatcher.parked_answers(), std::memory_order_relaxed);
    parked_writes_.store(throttle_.held() + dispatcher.changes_awaiting_room(), std::memory_order_relaxed);
  }
}

void Server::Loop::admit(const Message& request, Dispatcher& dispatcher, const FileSystem& fs) {
  std::atomic<uint64_t>& count = requests_[std::min(request.opcode(), kOpcodeLimit)];
  count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  dispatcher.note_received(request);
  // The order of requests that are in flight together is ours to choose: the kernel's locks keep apart any that clash.
  const bool must_wait = is_change(describe(request).effect) && fs.congested() && fs.failure() == 0;
  if (must_wait && throttle_.hold(request)) {
    backlog_.keep(request);
  } else {
    dispatcher.handle(request);
  }
}

// While the disk has failed they are applied too, so that they get their EIO.
void Server::Loop::apply_held_changes(Dispatcher& dispatcher, const FileSystem& fs) {
  if (!fs.congested()) throttle_.relieve();
  while (throttle_.held() > 0 && (!fs.congested() || fs.failure() != 0 || stopping_)) {
    std::string bytes = throttle_.take();
    dispatcher.handle(Message(bytes));
  }
}

void Server::Loop::stop() {
  stopping_ = true;
  device_.wake();
}

void Server::Loop::stop_after_write_back() {
  asked_to_stop_ = true;
  device_.wake();
}

ServerStats Server::Loop::stats() const {
  ServerStats stats{.parked_answers = parked_answers_, .parked_writes = parked_writes_};
  const std::string_view other_name = describe(kOpcodeLimit).name;
  uint64_t other_count = 0;
  for (uint32_t opcode = 0; opcode < requests_.size(); ++opcode) {
    const OpcodeCount seen{describe(opcode).name, requests_[opcode]};
    if (seen.opcode == other_name) {
      other_count += seen.count;
    } else if (seen.count > 0) {
      stats.requests.push_back(seen);
    }
  }
  if (other_count > 0) stats.requests.push_back({other_name, other_count});
  return stats;
}

Server::Server(tracker::Tracking& tracking, ServerOptions options)
    : loop_(std::make_unique<Loop>(tracking, std::move(options))) {}
Server::~Server() = default;
void Server::wake() { loop_->wake(); }
void Server::run(FileSystem& fs, maintenance::Service* maintenance) { loop_->run(fs, maintenance); }
void Server::stop() { loop_->stop(); }
void Server::stop_after_write_back() { loop_->stop_after_write_back(); }
ServerStats Server::stats() const { return loop_->stats(); }

}  // namespace xsync::fuse
