// The gate: the policy of the ways that can hold any thread, at the entry and at the exit of its call.
//
// The way calls enter_gate() at an entry, and again if the verdict names a missing page or mappings were to be listed.
// At an exit it calls leave_gate() once, hold_if_exposed() when the mappings are listed, and end_wait() after any wait.
#pragma once

#include "bpf/policy/common_hooks.h"
#include "bpf/policy/outsiders.h"
#include "bpf/policy/polling.h"

VERIFIED_APART truth operand_is_on_mount(const struct call* call) {
  GIVEN(call);
  struct object object = {};
  describe_operand(&object, call);
  return object.target == TARGET_MOUNT;
}

// A splice sends what it receives before it returns, so its caller joins beforehand. sync and reboot are about every
// file system that the caller can see, and the kernel does not tell the daemon of them. Returns whether it joined.
VERIFIED_APART truth outsider_enters(struct verdict* verdict, const struct call* call) {
  GIVEN(verdict && call);
  if (call->row.kind == CALL_SPLICE) {
    struct object source = {};
    describe_operand(&source, call);
    if (outsider_receives(&source, true)) return true;
    if (shows_mount(&source) && !is_own_process()) *verdict = (struct verdict){stamp_of(&source), TARGET_MOUNT};
    return false;
  }
  if (CHANGING_KINDS >> (call->row.kind & 63) & 1 && operand_is_on_mount(call) && join()) return true;
  if (call->row.kind == CALL_BARRIER) {
    if (call->row.b != NO_ARGUMENT || !can_see_mount() || is_exempt()) return false;
    *verdict = (struct verdict){newest(), TARGET_MOUNT};
  }
  if (syncs_stores(call) && !is_own_process()) await_write_back(verdict, call);
  return false;
}

// `member` is null for a process that is not a member yet. Returns the thread's record, if it is a member's by now.
INLINE struct thread* enter_gate(struct verdict* verdict, struct member* member, const struct call* call) {
  if (!member && (names_mount(call) || is_enrolled())) member = join();
  if (!member && outsider_enters(verdict, call)) member = member_of(current_task());
  if (!member) {
    verdict->missing_page = missing_page();
    return 0;
  }
  struct thread* thread = current_thread(true);
  if (!thread) {
    become_opaque(member);  // the call may go on forwarding changes after its wait
    verdict->txn = newest();
    return 0;
  }
  check_call(verdict, member, thread, call);
  if (verdict->missing_page) return thread;
#if !SEES_REQUESTS
  issue_ticket(member, thread);
  note_call_may_ask(thread, call);
#endif
  return thread;
}

// The daemon has stamped the inode before its answer, and the newest transaction may be a later one by now. But a write
// that may have been cut short, as by a full disk, can show any change.
INLINE void hold_late_write(struct verdict* verdict, const struct call* call, __s64 result) {
  const struct thread* thread = call->row.kind == CALL_WRITE ? current_thread(false) : 0;
  if (!thread || !thread->in_call || !thread->is_late) return;
  const bool is_whole = thread->late_end && (__u64)result == argument(call, 2);
  const __u64 txn = is_whole ? inode_stamp(thread->object.in) : newest();
  *verdict = (struct verdict){along(ROUTE_LATE_WRITE, txn), ROUTE_LATE_WRITE};
}

// Returns the caller's record, if it is a member by now.
INLINE struct member* leave_gate(struct verdict* verdict, struct member* member, const struct call* call,
                                 __s64 result) {
  hold_late_write(verdict, call, result);
  // Its path has led to the mount, though its text did not say so.
  const bool was_missed = !member && is_path_call(call) && has_asked_daemon((__u64)current_task());
  if (was_missed) member = join();
  member = end_call(member, call, result);
  if (!member) {
    const __u64 txn = was_missed && !is_own_process() ? newest() : shown_to_outsider(call, result);
    if (txn > verdict->txn) *verdict = (struct verdict){txn, TARGET_MOUNT};
  } else if (becomes_exempt(member, call)) {
    *verdict = (struct verdict){newest(), TARGET_PROCESS, .then_leaves = true};
  }
  return member;
}

// The outside may see whatever an exposed member has learned, as soon as its call returns.
INLINE void hold_if_exposed(struct verdict* verdict, struct member* member) {
  if (!member || !is_exposed(current_task(), member)) return;
  const __u64 txn = dependency(member);
  if (txn <= verdict->txn) return;
  verdict->txn = txn;
  verdict->target = TARGET_SHARED_MEMORY;
}

INLINE void end_wait(const struct verdict* verdict) {
  if (verdict->target == ROUTE_LATE_WRITE) note_resumed(current_thread(false));
  if (verdict->then_leaves) remove_member((__u64)READ(current_task(), mm));
}
