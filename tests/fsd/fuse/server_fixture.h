// The whole adapter on a simulated disk, with a socket in the kernel's place.
#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <mutex>
#include <thread>

#include "fsd/fuse/server.h"
#include "libxsync/base/failure.h"
#include "libxsync/base/fd.h"
#include "libxsync/fuse/message.h"
#include "tests/sim_disk/sim_disk.h"

namespace xsync::fuse {

// Records each question, and has the answer wait only if `late`.
class RecordingTracking final : public tracker::Tracking {
 public:
  void note_change(Ino /*ino*/, Txn /*txn*/) override {}
  void note_durable(Txn /*txn*/) override {}
  Txn dependency_of(uint64_t /*unique*/, pid_t /*tid*/) override { return Txn{0}; }
  Txn release_point(const tracker::Request& request) override {
    const std::lock_guard lock(mutex_);
    last_ = request;
    return late ? request.shown : Txn{0};
  }
  bool ends_late_write(uint64_t /*unique*/, pid_t /*tid*/, uint64_t end) const override { return end == late_end; }
  tracker::Request last() {
    const std::lock_guard lock(mutex_);
    return last_;
  }

  std::atomic<bool> late = false;
  std::atomic<uint64_t> late_end = 0;

 private:
  std::mutex mutex_;
  tracker::Request last_{};
};

// Reports no page, and as many misses as the test says.
class SilentWatcher final : public tracker::StoreWatcher {
 public:
  int fd() const override { return -1; }
  std::span<const Page> take() override { return {}; }
  uint64_t misses() const override { return missed; }

  std::atomic<uint64_t> missed = 0;
};

class ServerTest : public testing::Test {
 protected:
  struct Answer {
    fuse_out_header header;
    fuse_entry_out entry;  // if the request has one for an answer
  };

  ServerTest() {
    std::array<int, 2> ends{};
    must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "make a socket pair");
    kernel_.reset(ends[0]);
    device_.reset(ends[1]);
    server_ = std::make_unique<Server>(tracking_, ServerOptions{.device_fd = device_.get(),
                                                                .store_watcher = &watcher_,
                                                                .on_first_change = note_cause("changed"),
                                                                .on_late_answer = note_cause("waited")});
    OpenOptions options{.commit_interval_ms = 3'600'000};
    options.on_durable = [this](auto... /*commit*/) { server_->wake(); };
    options.on_relief = [this] { server_->wake(); };
    FileSystem::create(disk_, {.journal_bytes = 1 << 20});
    fs_ = FileSystem::open(disk_, options);
    thread_ = std::thread([this] { server_->run(*fs_); });
    offer_protocol(38);
  }

  void offer_protocol(uint32_t minor) {
    call(FUSE_INIT, Ino{0}, bytes_of(fuse_init_in{.major = 7, .minor = minor, .flags = ~0U}));
  }

  // Not a destructor: the server's threads use the members of derived fixtures.
  void TearDown() override {
    server_->stop();
    thread_.join();
    fs_.reset();
  }

  std::function<void(Txn, const Origin&)> note_cause(const char* kind) {
    return [this, kind](Txn /*txn*/, const Origin& origin) {
      const std::lock_guard lock(causes_mutex_);
      causes_.push_back(fmt::format("{}: {} {} {}", kind, origin.program, origin.request, origin.path));
    };
  }

  void send(uint32_t opcode, Ino ino, std::string_view arguments, std::string_view names = {}) {
    const std::string body = std::string(arguments).append(names) + '\0';
    const fuse_in_header header{static_cast<uint32_t>(sizeof header + body.size()),
                                opcode,
                                unique_ += 2,
                                raw(ino),
                                0,
                                0,
                                static_cast<uint32_t>(gettid())};
    ASSERT_TRUE(write_all(kernel_.get(), std::string(bytes_of(header)) + body));
  }

  Answer receive() {
    Answer answer{};
    EXPECT_GT(read(kernel_.get(), &answer, sizeof answer), 0);
    return answer;
  }

  Answer call(uint32_t opcode, Ino ino, std::string_view arguments, std::string_view names = {}) {
    send(opcode, ino, arguments, names);
    return receive();
  }

  Ino make_directory(std::string_view name) {
    return Ino{call(FUSE_MKDIR, kRootIno, bytes_of(fuse_mkdir_in{.mode = 0755}), name).entry.nodeid};
  }

  tracker::Reveals reveals(uint32_t opcode, Ino ino, std::string_view arguments, std::string_view names = {}) {
    call(opcode, ino, arguments, names);
    EXPECT_EQ(tracking_.last().unique, unique_);
    return tracking_.last().reveals;
  }

  SimDisk disk_;
  RecordingTracking tracking_;
  SilentWatcher watcher_;
  std::mutex causes_mutex_;
  std::vector<std::string> causes_;
  Fd kernel_;
  Fd device_;
  std::unique_ptr<Server> server_;
  std::unique_ptr<FileSystem> fs_;
  std::thread thread_;
  uint64_t unique_ = 0;
};

}  // namespace xsync::fuse
