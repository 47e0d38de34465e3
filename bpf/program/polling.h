// Lets a caller poll for its answer while the daemon polls for requests. It changes timing and nothing else.
//
// Most answers take a few microseconds. Putting the caller's core to sleep and waking it again takes longer than that,
// and FUSE itself always sleeps. A thread that is woken before the scheduler has looked at it just goes on.
#pragma once

#include "bpf/program/state.h"

// Preemption is off meanwhile.
#define LONGEST_POLL_NS 25000
enum { POLL_ROUNDS = 1 << 12, TASK_RUNNING = 0 };

INLINE void note_request_sent(bool is_awaited) {
  if (is_awaited) state.awaiting_answer = bpf_get_current_task();
  ++state.requests_sent;
}

// Call when the running thread is about to sleep.
INLINE void poll_for_answer(void) {
  if (SEEN(state.awaiting_answer) != bpf_get_current_task()) return;
  state.awaiting_answer = 0;
  const __u64 daemon_core = SEEN(state.polling_core);
  if (!daemon_core || daemon_core - 1 == bpf_get_smp_processor_id()) return;
  struct task_struct* task = bpf_get_current_task_btf();
  const __u64 end_ns = bpf_ktime_get_ns() + LONGEST_POLL_NS;
  UP_TO(round, POLL_ROUNDS) {
    barrier();
    if (task->__state == TASK_RUNNING || bpf_ktime_get_ns() >= end_ns) break;
  }
}
