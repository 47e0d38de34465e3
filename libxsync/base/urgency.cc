#include "libxsync/base/urgency.h"

#include <sched.h>
#include <sys/resource.h>

#include <utility>

namespace xsync {
namespace {

// The kernel kills a real-time thread that runs past RLIMIT_RTTIME, and desktops hand that limit down.
bool may_be_urgent() {
  rlimit limit{};
  ::getrlimit(RLIMIT_RTTIME, &limit);
  return ::getpriority(PRIO_PROCESS, 0) < 0 && ::sched_getscheduler(0) == SCHED_OTHER &&
         limit.rlim_cur == RLIM_INFINITY;
}

}  // namespace

void set_urgent(bool urgent) {
  thread_local bool is_allowed = may_be_urgent();
  thread_local bool is_urgent = false;
  if (!is_allowed || std::exchange(is_urgent, urgent) == urgent) return;
  // The lowest priority, so that sound and interrupt threads come first.
  const sched_param priority{.sched_priority = urgent ? 1 : 0};
  if (::sched_setscheduler(0, (urgent ? SCHED_RR : SCHED_OTHER) | SCHED_RESET_ON_FORK, &priority) != 0)
    is_allowed = false;
}

}  // namespace xsync
