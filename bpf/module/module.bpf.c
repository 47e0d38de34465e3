// The way to wait of stock kernels. The module in kernel/ runs these programs with preemption off, and does for them
// all that sleeps: it waits, faults pages in, and lists mappings.
#define HOLDS_ANYONE 1
#define PAGES_IN 1
#define LISTS_MAPPINGS 1
#define SEES_REQUESTS 0
#define HAS_TASK_STORAGE 0
#define HAS_ITERATORS 0
#include "bpf/module/kernel/xsync_gate.h"
#include "bpf/policy/gate.h"
#include "bpf/policy/holds.h"

// sendmmsg can name a few pages for each message. A caller that needs more rounds is losing them to reclaim.
enum { MOST_ROUNDS = 4 * MESSAGES_A_CALL, PAGE_BYTES = 4096 };

// Calls that may give up before they have done anything, if a signal is pending. None of them changes the signal mask
// or ends the thread, at which the kernel must know of a pending signal to pass it to another thread.
#define IMPATIENT_KINDS \
  (1ULL << CALL_WRITE | 1ULL << CALL_SPLICE | 1ULL << CALL_VMSPLICE | 1ULL << CALL_IOCTL | 1ULL << CALL_CONTROL)

enum listing { LISTING_NONE, LISTING_WANTED, LISTING_DONE };

// What the programs remember between the runs for one entry or exit.
struct notes {
  __u64 missing;        // the first address that this run could not read
  __u64 unreadable[2];  // the numbers of pages that cannot be had. A call can have two paths
  __u64 memory_epoch;
  __u32 mapping_flags;
  __s32 call_number;
  __u8 target;
  __u8 then_leaves;
  __u8 listing;
  __u8 has_listed_again;
};
_Static_assert(sizeof(struct notes) <= sizeof(((struct xsync_exchange*)0)->notes), "the notes must fit");

// The call is here only to spare the stack, of which Linux 6.1 counts more than later kernels do.
struct run {
  struct xsync_exchange shared;
  struct call call;
};

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct run);
} exchange SEC(".maps");

const volatile __u32 only_key = 0;

// Set while nobody has the module's device open.
__u32 is_orphan;

INLINE struct xsync_exchange* current_exchange(void) { return bpf_map_lookup_elem(&exchange, (const void*)&only_key); }
INLINE struct call* call_beside(struct xsync_exchange* shared) { return &((struct run*)shared)->call; }
INLINE struct notes* notes_in(struct xsync_exchange* shared) { return (struct notes*)shared->notes; }

INLINE struct task_struct* current_task(void) { return (struct task_struct*)bpf_get_current_task(); }

// No read spans more than two pages.
INLINE bool read_user(void* to, __u32 bytes, __u64 address) {
  if (bpf_probe_read_user(to, bytes, (void*)address) == 0) return true;
  struct xsync_exchange* shared = current_exchange();
  if (!shared || notes_in(shared)->missing) return false;
  if (bpf_probe_read_user(to, 1, (void*)address) == 0) address += bytes - 1;
  const __u64 page = address / PAGE_BYTES;
  if (page && page != notes_in(shared)->unreadable[0] && page != notes_in(shared)->unreadable[1])
    notes_in(shared)->missing = address;
  return false;
}

INLINE __u64 missing_page(void) {
  struct xsync_exchange* shared = current_exchange();
  return shared ? notes_in(shared)->missing : 0;
}

static long copy_mapping(struct task_struct* task, struct vm_area_struct* mapping, struct mapping* found) {
  found->file = address_of(mapping->vm_file);
  found->shared = mapping->vm_flags & VM_SHARED;
  return 0;
}

VERIFIED_APART truth find_mapping(struct mapping* found, __u64 address) {
  GIVEN(found);
  struct mapping copy = {};
  if (bpf_find_vma(bpf_get_current_task_btf(), address, copy_mapping, &copy, 0) != 0) return false;
  *found = copy;
  return true;
}

// Only end_listing() asks for a second listing at one entry or exit, or a thread that keeps mapping memory would starve
// its siblings.
VERIFIED_APART truth scan_mappings(struct member* member) {
  struct xsync_exchange* shared = current_exchange();
  GIVEN(member && shared);
  struct notes* notes = notes_in(shared);
  if (notes->listing == LISTING_DONE) return true;
  notes->listing = LISTING_WANTED;
  notes->memory_epoch = SEEN(state.memory_epoch);
  return false;
}

// The module keeps the mappings locked until this returns. One that is made later is noted when its mmap returns.
INLINE void end_listing(struct notes* notes, bool is_whole) {
  struct member* member = member_of(current_task());
  notes->listing = LISTING_DONE;
  if (!member) return;
  add_mapping_flags(member, is_whole ? notes->mapping_flags : MEMBER_EXPOSED);
  if (!is_whole) return;
  member->memory_epoch = notes->memory_epoch;
  __sync_fetch_and_and(&member->flags,
                       ~(MEMBER_UNSCANNED | (notes->mapping_flags & MEMBER_EXPOSED ? 0 : MEMBER_EXPOSED)));
  // It has turned out to be exposed, so all else that it maps must be handed to the outside before it goes on.
  if (notes->has_listed_again || !is_known_exposed(member) || SEEN(member->flags) & MEMBER_MAPPINGS_EXPOSED) return;
  notes->has_listed_again = true;
  notes->listing = LISTING_WANTED;
  notes->mapping_flags = 0;
  notes->memory_epoch = SEEN(state.memory_epoch);
}

// An orphan can outlive its mount, whose device number then passes to some other file system.
VERIFIED_APART truth forget_mount_if_gone(void) {
  enum { NO_DEVICE = 0x7fffffff };
  struct super_block* superblock = (struct super_block*)SEEN(state.superblock);
  if (superblock && READ(superblock, s_root) && is_ours(superblock)) return false;
  state.mount_device = NO_DEVICE;
  state.superblock = 0;
  return true;
}

INLINE int wait_for(struct xsync_exchange* shared, const struct verdict* verdict, __s32 call_number) {
  if (!must_wait(verdict)) return XSYNC_GO;
  shared->txn = verdict->txn;
  notes_in(shared)->target = verdict->target;
  notes_in(shared)->then_leaves = verdict->then_leaves;
  begin_hold((__u32)bpf_get_current_pid_tgid(), verdict->txn, call_number, verdict->target);
  return XSYNC_WAIT;
}

// The policy cannot see all that the call names, so the call may touch the mount and send anything anywhere.
VERIFIED_APART int assume_the_worst(struct verdict* verdict, const struct call* call) {
  GIVEN(verdict && call);
  struct member* member = join();
  struct thread* thread = current_thread(false);
  if (!member) return 0;
  *verdict = (struct verdict){newest(), TARGET_NONE};
  if (thread) thread->view = 0;
  if (!(PATH_KINDS >> (call->row.kind & 63) & 1)) become_opaque(member);
  return 0;
}

SEC("tp_btf/sys_enter")
int call_enters(__u64* context) {
  if (SEEN(is_orphan)) forget_mount_if_gone();
  struct xsync_exchange* shared = current_exchange();
  if (!shared) return XSYNC_GO;
  struct call* call = call_beside(shared);
  *call = (struct call){};
  struct member* member = 0;
  if (!decode_call(call, &member, (struct pt_regs*)context[0], context[1], OUTSIDER_ENTRIES)) return XSYNC_GO;
  struct notes* notes = notes_in(shared);
  const bool gives_up = shared->round >= MOST_ROUNDS || (shared->page_is_bad && notes->unreadable[1]);
  if (shared->page_is_bad) {
    notes->unreadable[1] = notes->unreadable[0];
    notes->unreadable[0] = shared->page / PAGE_BYTES;
  }
  notes->missing = 0;

  struct verdict verdict = {};
  enter_gate(&verdict, member, call);
  if (notes->listing == LISTING_WANTED) return XSYNC_NEED_MAPPINGS;
  if (verdict.missing_page) {
    shared->page = verdict.missing_page;
    if (!gives_up) return XSYNC_NEED_PAGE;
    assume_the_worst(&verdict, call);
  }
  shared->defers_signals = IMPATIENT_KINDS >> (call->row.kind & 63) & 1;
  return wait_for(shared, &verdict, call->number);
}

// Returns the caller's record, if it is a member and the call is one that matters.
INLINE struct member* begin_exit(struct verdict* verdict, struct notes* notes, __u64* context) {
  struct pt_regs* registers = (struct pt_regs*)context[0];
  struct thread* thread = current_thread(false);
  const bool was_answered = thread && return_ticket(thread);
  stop_awaiting();
  struct call call = {};
  struct member* member = 0;
  if (decode_call(&call, &member, registers, registers->orig_ax, OUTSIDER_EXITS))
    member = leave_gate(verdict, member, &call, (__s64)context[1]);
  notes->call_number = call.number;
  // Another thread has taken the process out of the members during this call.
  if (was_answered && !member) *verdict = (struct verdict){newest(), TARGET_MOUNT};
  return member;
}

SEC("tp_btf/sys_exit")
int call_returns(__u64* context) {
  struct xsync_exchange* shared = current_exchange();
  if (!shared || bpf_get_current_task() == SEEN(state.request_thread)) return XSYNC_GO;
  struct notes* notes = notes_in(shared);
  struct verdict verdict = {shared->txn, notes->target, notes->then_leaves};
  struct member* member = shared->round ? member_of(current_task()) : begin_exit(&verdict, notes, context);
  if (notes->listing == LISTING_WANTED) {
    shared->txn = verdict.txn;
    notes->target = verdict.target;
    notes->then_leaves = verdict.then_leaves;
    return XSYNC_NEED_MAPPINGS;
  }
  hold_if_exposed(&verdict, member);
  const int request = wait_for(shared, &verdict, notes->call_number);
  if (request == XSYNC_GO) end_wait(&verdict);
  return request;
}

// An orphan stays while somebody may have seen, or may yet see, a change that will never be durable.
INLINE bool is_still_needed(void) {
  is_orphan = true;
  state.packets.network = 0;  // nobody serves the queue, so a send is held like any other output
  const bool mount_is_gone = forget_mount_if_gone();
  return !is_durable(newest()) && (!mount_is_gone || SEEN(state.member_count) != 0);
}

SEC("tp_btf/sys_exit")
int module_reports(void* context) {
  struct xsync_exchange* shared = current_exchange();
  if (!shared) return XSYNC_WAIT;
  struct notes* notes = notes_in(shared);
  switch (shared->event) {
    case XSYNC_WAIT_OVER:
      end_hold((__u32)bpf_get_current_pid_tgid());
      end_wait(&(struct verdict){.target = notes->target, .then_leaves = notes->then_leaves});
      return XSYNC_GO;
    case XSYNC_MAPPING:
      notes->mapping_flags |= flags_of_found_mapping(shared->file, shared->is_shared);
      return XSYNC_GO;
    case XSYNC_ORPHANED:
      shared->txn = SEEN(state.durable);
      return is_still_needed() ? XSYNC_WAIT : XSYNC_GO;
    default:
      end_listing(notes, shared->event == XSYNC_MAPPINGS_END);
      return XSYNC_GO;
  }
}

// The only tracepoint that every kernel's scheduler passes before it looks at the thread's state.
SEC("tp_btf/rcu_utilization")
int thread_sleeps(void* context) {
  poll_for_answer();
  return 0;
}

// Run by the daemon, for the thread behind a request that has no ticket. Returns its ticket_bits.
SEC("syscall")
int ticket_of_worker(__u32* id) {
  struct task_struct* task = task_with_id(*id);
  const struct member* member = task ? member_of(task) : 0;
  return member ? ring_worker_ticket(task, member) : 0;
}

// Run by hand, with a descriptor of the mount's top directory.
SEC("syscall")
int learn_mount(__u32* fd) {
  return note_superblock((__u64)READ(READ(file_at(descriptors_of(current_task()), *fd), f_inode), i_sb));
}
