// Tickets for a way that is not told of FUSE requests. One ticket covers all that a thread asks during one call.
#pragma once

#include "bpf/policy/members.h"

#if !SEES_REQUESTS

INLINE struct ticket* ticket_of(const struct thread* thread) {
  return &state.tickets[ticket_slot(thread_key(thread->id))];
}
INLINE bool owns_ticket(const struct thread* thread) {
  return SEEN(ticket_of(thread)->word) >> TICKET_BITS == thread_key(thread->id);
}

INLINE void void_ticket(const struct thread* thread) {
  if (owns_ticket(thread)) ticket_of(thread)->word = 0;
}

INLINE void issue_ticket(struct member* member, const struct thread* thread) {
  struct ticket* ticket = ticket_of(thread);
  if (!thread->id) return;
  ticket->dependency = dependency(member);
  ticket->late_end = thread->late_end;
  ticket->was_used = 0;
  barrier();
  ticket->word = thread_key(thread->id) << TICKET_BITS | thread->ticket;
}

// Between its calls a thread reads mapped files by page faults. Its member takes the newest transaction at its next
// call anyway, so those reads may be answered early.
INLINE void issue_ticket_for_faults(struct member* member, struct thread* thread) {
  if (!(member->flags & MEMBER_MAPS) || is_exposed(current_task(), member)) return;
  thread->ticket = TICKET_READ;
  issue_ticket(member, thread);
}

// Call at each exit. Returns whether the daemon has relied on the call's ticket.
INLINE bool return_ticket(struct thread* thread) {
  if (!thread->in_call) {
    if (owns_ticket(thread) && !member_of(current_task())) void_ticket(thread);
    return false;
  }
  thread->made_request = owns_ticket(thread) && SEEN(ticket_of(thread)->was_used);
  void_ticket(thread);
  return thread->made_request;
}

#else

INLINE void issue_ticket_for_faults(struct member* member, struct thread* thread) {}

#endif
