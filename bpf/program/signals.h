// Whether the outside can see the effect of a signal.
#pragma once

#include "bpf/program/closing.h"

INLINE __u64 signal_bit(__u32 signal) { return 1ULL << ((signal - 1) & 63); }

// Whether the signal, once let in, ends or stops the task.
INLINE bool acts_by_default(struct task_struct* task, __u32 signal) {
  if (signal == 0 || signal == SIGCHLD || signal == SIGURG || signal == SIGWINCH) return false;
  struct k_sigaction* actions = READ(task, sighand)->action;
  return !READ(ELEMENT(actions, (signal - 1) & 63), sa.sa_handler);
}

// A signal that the only thread has blocked stays pending, and is judged when it is let in.
INLINE bool is_blocked(struct task_struct* task, __u32 signal) {
  return READ(READ(task, signal), live.counter) == 1 &&
         (READ(task, blocked.sig[0]) | READ(task, real_blocked.sig[0])) & signal_bit(signal);
}

// The transaction to wait for before sending the signal to a process or thread.
VERIFIED_APART __u64 signal_to(int pid, __u32 signal, __u64 txn) {
  if (signal == 0) return 0;
  announce(txn);
  struct task_struct* found = pid > 0 ? bpf_task_from_vpid(pid) : 0;
  if (!found) return txn;
  struct closing closing = {.task = (struct task_struct*)address_of(found)};
  struct space* space = space_of(closing.task);
  __u64 wait_for = txn;
  if (space && !is_exposed(closing.task, space)) {
    closing.txn = later(txn, dependency(space));
    const bool ends = acts_by_default(closing.task, signal) && !is_blocked(closing.task, signal);
    wait_for = !ends || ends_inside(&closing) ? 0 : later(closing.txn, SEEN(state.ambient));
  }
  bpf_task_release(found);
  return wait_for;
}

// Whether a change of the signal mask may end the current process.
VERIFIED_APART truth has_deadly_signal_pending(void) {
  struct task_struct* task = current_task();
  const __u64 pending = READ(task, pending.signal.sig[0]) | READ(READ(task, signal), shared_pending.signal.sig[0]);
  FOR_RANGE(signal, 1, pending ? 65 : 1) {
    if (pending & signal_bit(signal) && acts_by_default(task, signal)) return true;
  }
  return false;
}
