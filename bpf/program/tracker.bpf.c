// The hooks. Each forwards to the policy in the headers beside this file.
#include "bpf/program/entry.h"
#include "bpf/program/exit.h"

// The kernel lends its helpers only to programs under a licence that is compatible with its own.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The loader makes these two sleepable.
SEC("tp_btf/sys_enter")
int call_enters(__u64* context) {
  struct call call = {};
  if (decode_call(&call, (struct pt_regs*)context[0], context[1])) on_entry(&call);
  return 0;
}

SEC("tp_btf/sys_exit")
int call_returns(__u64* context) {
  struct pt_regs* registers = (struct pt_regs*)context[0];
  struct call call = {};
  if (decode_call(&call, registers, registers->orig_ax)) on_exit(&call, (__s64)context[1]);
  return 0;
}

// What the daemon may leave to the tracker, for a request of the current thread.
INLINE __u32 ticket_for(const struct space* space, __u32 opcode) {
  enum { FUSE_READ = 15 };
  struct thread* thread = current_thread(0);
  if (thread && thread->in_call) {
    if (opcode != FUSE_READ) thread->made_request = true;
    return thread->ticket;
  }
  const bool is_ring_worker = READ(current_task(), flags) & PF_IO_WORKER && space->flags & SPACE_RING;
  if (is_ring_worker && !(space->flags & SPACE_NOTIFIES)) return TICKET_READ | TICKET_CHANGE;
  return space->flags & (SPACE_MAPS | SPACE_RING) ? TICKET_READ : 0;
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
  struct space* space = space_of(current_task());
  if (!space && !in_background) join_unless_exempt();
  if (!space) return 0;
  const __u64 unique = READ(request, in.h.unique);
  struct ticket* ticket = &state.tickets[ticket_slot(unique)];
  ticket->dependency = dependency(space);
  barrier();
  ticket->word = unique << TICKET_BITS | (in_background ? TICKET_READ : ticket_for(space, READ(request, in.h.opcode)));
  return 0;
}

// Runs after the child's memory is copied, and before it can run.
SEC("tp_btf/task_newtask")
int task_begins(__u64* context) {
  struct space* parent = space_of(current_task());
  if (!parent) return 0;
  struct task_struct* child = (struct task_struct*)address_of((void*)context[0]);
  if (READ(child, mm) == READ(current_task(), mm)) return 0;
  struct space space = {.dependency = is_cut(ROUTE_FORK) ? 0 : dependency(parent),
                        .memory_epoch = parent->memory_epoch,
                        .flags = parent->flags & ~(SPACE_OPAQUE | SPACE_BORROWED)};
  if (parent->flags & (SPACE_OPAQUE | SPACE_BORROWED)) space.flags |= SPACE_UNSCANNED;
  add_space(child, &space);
  return 0;
}

// The process has a new address space. Its old one goes the way of any other.
SEC("tp_btf/sched_process_exec")
int program_begins(__u64* context) {
  struct linux_binprm* program = (struct linux_binprm*)address_of((void*)context[2]);
  struct thread* thread = current_thread(0);
  const __u32 flags = thread && thread->in_call ? thread->space_flags : 0;
  remove_space((__u64)current_task());
  if (!flags && !(state.mount_device && is_ours(READ(READ(READ(program, file), f_inode), i_sb)))) return 0;
  struct space space = {.flags = flags | SPACE_UNSCANNED};
  add_space(current_task(), &space);
  return 0;
}

SEC("tp_btf/sched_process_exit")
int thread_ends(__u64* context) {
  struct space* space = space_of(current_task());
  const bool is_last = context[1];
  if (space && is_last) announce(dependency(space));
  struct thread* thread = current_thread(0);
  if (!thread) return 0;
  end_busy(thread);
  remove_space((__u64)current_task());
  return 0;
}

SEC("tp_btf/exit_mmap")
int space_ends(__u64* context) {
  remove_space(address_of((void*)context[0]));
  return 0;
}

SEC("tp_btf/signal_deliver")
int signal_arrives(void* context) {
  struct space* space = space_of(current_task());
  if (space) take(space, ambient(space), ROUTE_SIGNAL);
  return 0;
}

// A process that is not a member can reach the mount or a carrier through a ring alone.
SEC("tp_btf/io_uring_complete")
int ring_completes(__u64* context) {
  struct io_ring_ctx* ring = (struct io_ring_ctx*)address_of((void*)context[0]);
  struct io_kiocb* request = (struct io_kiocb*)address_of((void*)context[1]);
  if (!state.mount_device || !request || READ(ring, mm_account) != READ(current_task(), mm)) return 0;
  if (space_of(current_task())) return 0;
  struct object object = {};
  describe_file(&object, READ(request, file));
  outsider_receives(&object, true);
  struct space* space = space_of(current_task());
  if (space) set_flags(space, SPACE_RING);
  return 0;
}

// The match of the firewall rule.
SEC("socket")
int packet_leaves(struct __sk_buff* packet) { return packet_must_queue(packet); }

// Run by hand, to learn what user space cannot see of itself.
SEC("syscall")
int introduce(struct introduction* caller) {
  struct pid* pid = READ(current_task(), thread_pid);
  struct upid* numbers = pid->numbers;
  caller->pid = READ(current_task(), tgid);
  caller->pid_namespace = (__u64)READ(ELEMENT(numbers, READ(pid, level)), ns);
  caller->network_namespace = (__u64)READ(READ(current_task(), nsproxy), net_ns);
  return 0;
}
