// The way to wait of kernels that let a tracepoint sleep, and never skip one: a call waits inside its own hook.
#define HOLDS_ANYONE 1
#define PAGES_IN 1
#define LISTS_MAPPINGS 1
#define SEES_REQUESTS 1
#define HAS_TASK_STORAGE 1
#define HAS_ITERATORS 1
#include "bpf/hook/mappings.h"
#include "bpf/hook/sleep.h"
#include "bpf/policy/gate.h"

INLINE struct task_struct* current_task(void) { return (struct task_struct*)bpf_get_current_task(); }
INLINE bool read_user(void* to, __u32 bytes, __u64 address) {
  return bpf_copy_from_user(to, bytes, (void*)address) == 0;
}
INLINE __u64 missing_page(void) { return 0; }

// The loader makes these two sleepable.
SEC("tp_btf/sys_enter")
int call_enters(__u64* context) {
  struct call call = {};
  struct member* member = 0;
  if (!decode_call(&call, &member, (struct pt_regs*)context[0], context[1], OUTSIDER_ENTRIES)) return 0;
  struct verdict verdict = {};
  enter_gate(&verdict, member, &call);
  if (must_wait(&verdict)) wait_and_record(verdict.txn, call.number, verdict.target);
  return 0;
}

SEC("tp_btf/sys_exit")
int call_returns(__u64* context) {
  struct pt_regs* registers = (struct pt_regs*)context[0];
  struct call call = {};
  struct member* member = 0;
  if (!decode_call(&call, &member, registers, registers->orig_ax, OUTSIDER_EXITS)) return 0;
  struct verdict verdict = {};
  member = leave_gate(&verdict, member, &call, (__s64)context[1]);
  hold_if_exposed(&verdict, member);
  if (must_wait(&verdict)) wait_and_record(verdict.txn, call.number, verdict.target);
  end_wait(&verdict);
  return 0;
}

// What the daemon may leave to the tracker, for a request of the current thread.
INLINE __u32 ticket_for(const struct member* member, struct thread* thread, __u32 opcode) {
  enum { FUSE_READ = 15 };
  if (thread && thread->in_call) {
    if (opcode != FUSE_READ) thread->made_request = true;
    return thread->ticket;
  }
  return ring_worker_ticket(current_task(), member) | (member->flags & (MEMBER_MAPS | MEMBER_RING) ? TICKET_READ : 0);
}

// Runs before the daemon can read the request. A background request, such as write-back or read-ahead, may be sent by
// a thread that has nothing to do with it. What it reads goes to the page cache, whose readers the tracker stamps.
SEC("tp_btf/fuse_request_send")
int request_leaves(__u64* context) {
  struct fuse_req* request = (struct fuse_req*)address_of((void*)context[0]);
  struct fuse_conn* connection = READ(READ(request, chan), conn);
  if (READ(connection, dev) != state.mount_device || !state.mount_device) return 0;
  if (!state.superblock)
    note_superblock((__u64)READ(CONTAINER(struct fuse_mount, fc_entry, READ(connection, mounts.next)), sb));

  const bool in_background = READ(request, flags) & FR_BACKGROUND;
  note_request_sent(!in_background);
  struct member* member = member_of(current_task());
  if (!member && !in_background) join_unless_exempt();
  if (!member) return 0;
  const __u64 unique = READ(request, in.h.unique);
  struct ticket* ticket = &state.tickets[ticket_slot(unique)];
  ticket->dependency = dependency(member);
  struct thread* thread = current_thread(false);
  ticket->late_end = thread ? thread->late_end : 0;
  const __u32 bits = in_background ? TICKET_READ : ticket_for(member, thread, READ(request, in.h.opcode));
  barrier();
  ticket->word = unique << TICKET_BITS | bits;
  return 0;
}

SEC("tp_btf/sched_entry_tp")
int thread_sleeps(void* context) {
  poll_for_answer();
  return 0;
}
