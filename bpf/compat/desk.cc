#include "bpf/compat/desk.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

#include "bpf/compat/link.h"
#include "bpf/holds.h"
#include "fsd/base/failure.h"

namespace xsync::tracker {

WardenDesk::WardenDesk(const Programs& programs, dev_t mount_device)
    : programs_(programs),
      listener_(listen_for_wardens(mount_device)),
      wake_(must(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")) {}

void WardenDesk::serve(std::function<void(Txn)> request_commit) {
  thread_ = std::jthread(
      [this, request = std::move(request_commit)](const std::stop_token& stopping) { run(stopping, request); });
}

void WardenDesk::note_durable() {
  if (has_waiting_) eventfd_write(wake_.get(), 1);
}

void WardenDesk::stop() {
  if (!thread_.joinable()) return;
  thread_.request_stop();
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void WardenDesk::run(const std::stop_token& stopping, const std::function<void(Txn)>& request_commit) {
  std::vector<pollfd> sources;
  while (!stopping.stop_requested()) {
    sources.clear();
    for (const Visitor& visitor : visitors_) sources.push_back({visitor.link.get(), POLLIN, 0});
    sources.insert(sources.end(), {{wake_.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}});
    poll(sources.data(), sources.size(), -1);
    for (size_t i = 0; i < visitors_.size(); ++i) {
      if (sources[i].revents == 0) continue;
      const std::optional<Parcel> parcel = receive_parcel(sources[i].fd);
      if (!parcel) visitors_[i].link.reset();
      if (parcel) request_commit(Txn{visitors_[i].wanted = std::max(visitors_[i].wanted, parcel->word)});
    }
    std::erase_if(visitors_, [](const Visitor& visitor) { return !visitor.link; });
    eventfd_t wakes = 0;
    eventfd_read(wake_.get(), &wakes);
    if (sources.back().revents != 0) greet();
    report();
  }
}

bool WardenDesk::is_stuck() const {
  constexpr uint64_t kPatienceNs = 2'000'000'000;
  return std::ranges::any_of(current_holds_of(programs_), [](const Hold& hold) { return hold.wait_ns > kPatienceNs; });
}

void WardenDesk::greet() {
  Fd link(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!link) return;
  if (!peer_is_root_here(link.get())) {
    send_parcel(link.get(), 0);
  } else if (send_parcel(link.get(), kLinkVersion | (is_stuck() ? kGreetingStuck : 0),
                         programs_.warden_descriptors())) {
    visitors_.push_back({std::move(link)});
  }
}

void WardenDesk::report() {
  // Before the durable number is read, so that no wake-up is lost.
  has_waiting_ = std::ranges::any_of(visitors_, [](const Visitor& visitor) { return visitor.wanted > visitor.told; });
  const uint64_t durable = live(programs_.state().durable);
  for (Visitor& visitor : visitors_) {
    if (visitor.wanted > visitor.told && durable > visitor.told && send_parcel(visitor.link.get(), durable))
      visitor.told = durable;
  }
}

}  // namespace xsync::tracker
