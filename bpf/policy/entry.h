// The policy at the entry of a call: who joins, what is stamped, and what the call must wait for.
#pragma once

#include "bpf/policy/calls.h"
#include "bpf/policy/late_writes.h"
#include "bpf/policy/paths.h"
#include "bpf/policy/rings.h"
#include "bpf/policy/signals.h"

VERIFIED_APART truth path_is_under_mount(int directory_fd, __u64 address, truth makes_symlink) {
  struct path_walk walk = {.address = address};
  const bool under = first_place(&walk, directory_fd) == PLACE_MOUNT;
  if (makes_symlink && (!under || rest_climbs(&walk)) && !is_short_of_memory()) note_foreign_symlink();
  return under || (walk.mount && is_stacked_on_mount(READ(walk.mount, mnt_sb)));
}

// Whether a call names a path under the mount. Its exit deals with descriptors.
INLINE bool names_mount(const struct call* call) {
  const struct call_row* row = &call->row;
  switch (row->kind) {
    case CALL_UNKNOWN:
      return path_is_under_mount(AT_FDCWD, argument(call, 0), false) ||
             path_is_under_mount(AT_FDCWD, argument(call, 1), false);
    case CALL_BARRIER:
    case CALL_LOOKUP:
    case CALL_WATCH:
    case CALL_OPEN:
    case CALL_OPEN_HOW:
    case CALL_CHANGE:
    case CALL_SYMLINK:
    case CALL_EXEC:
      return row->b != NO_ARGUMENT &&
             path_is_under_mount(directory_argument(call, row->a), argument(call, row->b), row->kind == CALL_SYMLINK);
    default:
      return false;
  }
}

INLINE void note_detail(struct thread* thread, enum detail_kind kind, __u64 address, __u32 bytes) {
  thread->detail_kind = kind;
  thread->detail_bytes = bytes < DETAIL_BYTES ? bytes : DETAIL_BYTES;
  thread->detail = address;
}

// Whether a change to this path stays inside. Leaves in the thread the view that the call may prove.
VERIFIED_APART truth changes_inside(struct thread* thread, int directory_fd, __u64 address, truth opens) {
  GIVEN(thread);
  struct path_walk walk = {.address = address};
  const __u32 place = first_place(&walk, directory_fd);
  thread->view = walk.view;
  thread->view_is_scratch = place == PLACE_SCRATCH;
  if (place != PLACE_DESCRIPTOR) return place == PLACE_SINK ? opens : stays_inside(&walk, place);
  describe(&thread->object, walk.descriptor);
  return thread->object.target == TARGET_MOUNT || thread->object.target == TARGET_SCRATCH;
}

// The names on the way are not known, so the call depends on the newest transaction from the start.
VERIFIED_APART __u64 change_paths(struct thread* thread, const struct call* call) {
  GIVEN(thread && call);
  const struct call_row* row = &call->row;
  const bool opens = row->kind == CALL_OPEN || row->kind == CALL_OPEN_HOW;
  thread->ticket = TICKET_READ | TICKET_CHANGE;
  note_detail(thread, DETAIL_PATH, argument(call, row->b), DETAIL_BYTES);
  bool inside = changes_inside(thread, directory_argument(call, row->a), argument(call, row->b), opens);
  if (row->kind == CALL_CHANGE && row->d != NO_ARGUMENT) {
    const __u64 first_view = thread->view;
    inside &= changes_inside(thread, directory_argument(call, row->c), argument(call, row->d), false);
    if (thread->view != first_view) thread->view = 0;
  }
  return inside ? 0 : newest();
}

INLINE bool open_can_change(const struct call* call) {
  if (call->row.c == NO_ARGUMENT) return true;
  __u64 flags = argument(call, call->row.c);
  if (call->row.kind == CALL_OPEN_HOW && !read_user(&flags, sizeof flags, argument(call, call->row.c))) return true;
  return flags & (O_ACCMODE | O_CREAT | O_TRUNC) && !(flags & O_PATH);
}

// glibc's fstat() is a path call with an empty path.
INLINE void look_up(struct thread* thread, const struct call* call) {
  const int directory_fd = directory_argument(call, call->row.a);
  const __u64 path = argument(call, call->row.b);
  char first = 0;
  const bool is_known = directory_fd == AT_FDCWD || !path || read_user(&first, 1, path);
  thread->inspects = directory_fd != AT_FDCWD && is_known && first == 0;
  thread->may_inspect = !PAGES_IN && !is_known;
  if (thread->inspects || thread->may_inspect) describe(&thread->object, directory_fd);
  if (!thread->inspects) thread->ticket |= TICKET_CHANGE;
}

// A reader that cannot keep a dependency leaves the channel outside, and may be reading into memory that it shares.
INLINE __u64 receive(struct member* member, const struct object* object) {
  const bool exposed = is_exposed(current_task(), member);
  if (is_channel(object)) {
    note_reader(object->in, !exposed);
    stamp_channel(object->in, dependency(member));  // its writers can tell that it was drained
  }
  return exposed ? stamp_of(object) : 0;
}

// The call may put what it learns into the group's memory, where the others can use it before the call returns.
VERIFIED_APART int fill_group_memory(struct member* member, struct thread* thread, truth has_path) {
  GIVEN(member && thread);
  const struct object* source = &thread->object;
  if (!has_path && !source->in && !stamp_of(source)) return 0;
  be_busy(thread, busy_slot(BUSY_READING, member->group));
  if (has_path) {
    take(member, newest(), ROUTE_NAME);
  } else if (source->target == TARGET_MOUNT) {
    read_unseen(member, source->in, TARGET_MOUNT);
  } else if (!is_channel(source)) {
    take(member, stamp_of(source), source->target);
  }
  return 0;
}

INLINE bool controls_inside(const struct object* object, const struct call* call, __u64 txn) {
  if (object->target == TARGET_TERMINAL) return stamp_channel(object->in, txn) && stamp_channel(object->out, txn);
  if (object->target == TARGET_MOUNT && is_library_request(call)) return true;
  return (object->target == TARGET_MOUNT || object->target == TARGET_NONE) && send_to(object, txn);
}

// Compat mode cannot hold a call at its exit, so there the daemon answers a late write after its commit.
INLINE void admit_change(const struct member* member, struct thread* thread, const struct call* call) {
  const bool is_sync = call->row.kind == CALL_ALTER && call->row.d == SYNCS_FILE;
  if (call->row.kind == CALL_WRITE) thread->is_late = choose_late_write(member, thread);
  if (HOLDS_ANYONE && thread->is_late) thread->late_end = end_of_write(thread->object.file, call);
  if (is_sync) thread->is_late = count_sync(member, thread->object.in);
  if (is_sync || thread->is_late) thread->ticket |= TICKET_WAITS;
  if (is_sync || HOLDS_ANYONE || !thread->is_late) thread->ticket |= TICKET_CHANGE;
}

// For a call on a descriptor or a System V object: the transaction to wait for.
VERIFIED_APART __u64 check_operand(struct member* member, struct thread* thread, const struct call* call) {
  GIVEN(member && thread && call);
  struct object* object = &thread->object;
  const struct call_row* row = &call->row;
  const __u64 txn = dependency(member);
  describe_operand(object, call);
  switch (row->kind) {
    case CALL_VMSPLICE:
      if (object->file && !(READ(object->file, f_mode) & FMODE_WRITE)) {
        if (member->group) fill_group_memory(member, thread, false);
        return receive(member, object);
      }
      if (object->target == TARGET_PIPE && !is_carrier(status_of(object->out))) set_flags(member, MEMBER_LENDS);
      break;
    case CALL_SPLICE:
      receive(member, object);
      return splice_to(member, thread, argument(call, row->b));
    case CALL_LOCK:
      announce(txn);
      if (object->target == TARGET_MOUNT ? locks_inside(object, txn) : object->target == TARGET_SCRATCH) return 0;
      return later(txn, SEEN(state.ambient));
    case CALL_CONNECT:
      note_detail(thread, DETAIL_ADDRESS, argument(call, 1), argument(call, 2));
      return queue_packets_of(object, txn, false) ? 0 : txn;
    case CALL_WRITE:
    case CALL_SENDTO:
      note_detail(thread, DETAIL_ADDRESS, argument(call, row->b), argument(call, 5));
      if (is_channel(object)) object->out = destination_key(object, argument(call, row->b));
      break;
    default:
      break;
  }
  if (row->kind == CALL_CONTROL && is_library_request(call)) return controls_inside(object, call, txn) ? 0 : txn;
  if (object->target == TARGET_MOUNT) admit_change(member, thread, call);
  return (row->kind == CALL_CONTROL ? controls_inside(object, call, txn) : send_to(object, txn)) ? 0 : txn;
}

VERIFIED_APART int check_messages(struct verdict* verdict, struct member* member, struct thread* thread,
                                  const struct call* call) {
  GIVEN(verdict && member && thread && call);
  const __u32 count = call->row.c == NO_ARGUMENT ? 1 : argument(call, call->row.c);
  describe_operand(&thread->object, call);
  if (count > MESSAGES_A_CALL) {
    verdict->txn = newest();
    if (thread->object.target == TARGET_UNIX) become_opaque(member);
  }
  REPEAT(i, count, MESSAGES_A_CALL) {
    const __u64 address = argument(call, call->row.b) + MESSAGE_STRIDE * (__u64)i;
    raise_stamp(&verdict->txn, send_message(member, thread, address));
  }
  return 0;
}

// Two threads that end at once must not each count on the other, so each says that it is leaving before it looks. For
// a moment one that has left is counted twice, which matters only once the first thread is leaving too.
VERIFIED_APART truth is_last_thread(struct thread* thread) {
  GIVEN(thread);
  struct signal_struct* group = READ(current_task(), signal);
  struct task_struct* first = READ(current_task(), group_leader);
  be_busy(thread, busy_slot(BUSY_EXITING, current_task() == first ? (__u64)first : (__u64)group));
  const __u32 first_leaves = busy(BUSY_EXITING, (__u64)first);
  if (!first_leaves && !(READ(first, flags) & PF_EXITING)) return false;
  const int leaving = (int)(first_leaves + busy(BUSY_EXITING, (__u64)group));
  return READ(group, live.counter) <= leaving;
}

// For a call that closes descriptors or ends the process.
VERIFIED_APART int check_closing(struct verdict* verdict, struct thread* thread, const struct call* call, __u64 txn) {
  GIVEN(verdict && thread && call);
  enum { CLOSE_RANGE_CLOEXEC = 4 };
  const __u8 kind = call->row.kind;
  struct closing closing = {.task = current_task(), .txn = txn, .last = ~0U, .only_on_exec = kind == CALL_EXEC};
  if (kind == CALL_CLOSE || kind == CALL_CLOSE_RANGE) {
    closing.first = argument(call, call->row.a);
    closing.last = kind == CALL_CLOSE ? closing.first : argument(call, call->row.b);
  }
  if (kind == CALL_CLOSE) {
    describe(&thread->object, closing.first);
    if (closes_inside(&thread->object, txn)) return 0;
  }
  if (kind == CALL_CLOSE_RANGE && argument(call, 2) & CLOSE_RANGE_CLOEXEC) return 0;
  if (kind == CALL_EXIT_THREAD && !is_last_thread(thread)) return 0;
  if (kind == CALL_UNMASK && !has_deadly_signal_pending(~0ULL)) return 0;

  be_busy(thread, busy_slot(BUSY_CLOSING, (__u64)READ(closing.task, files)));
  if (is_durable(later(txn, SEEN(state.ambient)))) return 0;
  const bool ends = kind == CALL_EXIT || kind == CALL_EXIT_THREAD || kind == CALL_UNMASK;
  const bool is_inside = ends ? ends_inside(&closing) : all_close_inside(&closing);
  if (is_inside && (kind != CALL_UNMASK || !has_deadly_signal_pending(DUMPING_SIGNALS))) return 0;
  thread->object = (struct object){.file = closing.file, .target = closing.file ? closing.target : TARGET_NONE};
  *verdict = (struct verdict){later(txn, SEEN(state.ambient)), closing.target};
  return 0;
}

INLINE bool may_create_ipc(const struct call* call) {
  enum { IPC_CREATE = 01000 };
  return (__u32)argument(call, call->row.a) == 0 || argument(call, call->row.b) & IPC_CREATE;
}

// Handles the calls that send nothing, and returns false for any other. Only a member that is exposed waits in one.
VERIFIED_APART truth check_quiet(struct verdict* verdict, struct member* member, struct thread* thread,
                                 const struct call* call) {
  GIVEN(verdict && member && thread && call);
  switch (call->row.kind) {
    case CALL_OBSERVE:
    case CALL_POLL:
    case CALL_MAKE:
    case CALL_MAKE_PAIR:
    case CALL_MAP:
    case CALL_UNMAP:
    case CALL_RING_SETUP:
    case CALL_RENAME_SELF:
      return true;
    case CALL_SURVEY:
      thread->ticket |= TICKET_CHANGE;
      return true;
    case CALL_ANNOUNCE:
      announce(dependency(member));
      return true;
    case CALL_FORK:
      *verdict = (struct verdict){is_crowded() ? newest() : 0, TARGET_PROCESS};
      return true;
    case CALL_WATCH:
      set_flags(member, MEMBER_WATCHES);
      return true;
    case CALL_LOOKUP:
      look_up(thread, call);
      if (member->group) fill_group_memory(member, thread, !thread->inspects);
      return true;
    case CALL_OPEN:
    case CALL_OPEN_HOW:
      thread->ticket |= TICKET_CHANGE;
      return !open_can_change(call);
    case CALL_READ:
    case CALL_INSPECT:
      describe_operand(&thread->object, call);
      if (call->row.kind == CALL_READ)
        *verdict = (struct verdict){receive(member, &thread->object), TARGET_SHARED_MEMORY};
      if (member->group) fill_group_memory(member, thread, false);
      return true;
    default:
      return false;
  }
}

// Default deny: a kind that is not named here waits for the caller's dependency.
INLINE void check_loud(struct verdict* verdict, struct member* member, struct thread* thread, const struct call* call) {
  const __u64 txn = dependency(member);
  switch (call->row.kind) {
    case CALL_SYMLINK:
      names_mount(call);  // notes a symlink that may be in a private /tmp
      __attribute__((fallthrough));
    case CALL_OPEN:
    case CALL_OPEN_HOW:
    case CALL_CHANGE:
      *verdict = (struct verdict){change_paths(thread, call), TARGET_FILE};
      break;
    case CALL_WRITE:
    case CALL_SENDTO:
    case CALL_ALTER:
    case CALL_SPLICE:
    case CALL_VMSPLICE:
    case CALL_LOCK:
    case CALL_CONTROL:
    case CALL_CONNECT:
      verdict->txn = check_operand(member, thread, call);
      verdict->target = thread->object.target;
      break;
    case CALL_SENDMSG:
      check_messages(verdict, member, thread, call);
      verdict->target = thread->object.target;
      break;
    case CALL_EXEC:
      thread->member_flags = MEMBER_UNSCANNED | (member->flags & MEMBER_WATCHES);
      check_closing(verdict, thread, call, later(txn, along(ROUTE_NAME, newest())));
      if (is_crowded()) verdict->txn = newest();
      break;
    case CALL_CLOSE:
    case CALL_CLOSE_RANGE:
    case CALL_EXIT:
    case CALL_EXIT_THREAD:
    case CALL_UNMASK:
      check_closing(verdict, thread, call, txn);
      break;
    case CALL_SIGNAL:
      *verdict =
          (struct verdict){signal_to(argument(call, call->row.a), argument(call, call->row.b), txn), TARGET_PROCESS};
      break;
    case CALL_IPC_GET:
      *verdict = (struct verdict){may_create_ipc(call) ? txn : 0, TARGET_IPC};
      break;
    case CALL_RING_ENTER:
      *verdict = (struct verdict){enter_ring(member, thread, call), TARGET_RING};
      break;
    case CALL_AIO_SUBMIT:
      *verdict = (struct verdict){submit_aio(member, thread, call), TARGET_RING};
      break;
    case CALL_UNKNOWN:
      // It may be an exec, or hold a path.
      thread->member_flags = MEMBER_UNSCANNED | MEMBER_WATCHES;
      __attribute__((fallthrough));
    case CALL_BARRIER:
      thread->ticket = TICKET_READ;
      verdict->txn = along(ROUTE_UNKNOWN, newest());
      break;
    default:
      thread->ticket = TICKET_READ | TICKET_CHANGE;
      verdict->txn = txn;
      break;
  }
}

// sync and syncfs also cover stores through mappings, and FUSE tells the daemon of neither call. So they ask it to have
// the kernel write those back, and wait for the first transaction that it publishes afterwards. That one may not exist
// yet, and must never become a stamp.
VERIFIED_APART int await_write_back(struct verdict* verdict, const struct call* call) {
  GIVEN(verdict && call);
  if (call->row.kind == CALL_ALTER) {
    struct object object = {};
    describe_operand(&object, call);
    if (!shows_mount(&object)) return 0;
  }
  const __u64 word = __sync_fetch_and_add(&state.sync_word, 1ULL << STAMP_BITS);
  verdict->txn = later(verdict->txn, (word & STAMP_MASK) + 1);
  verdict->target = TARGET_MOUNT;
  return 0;
}

INLINE bool syncs_stores(const struct call* call) {
  const bool is_sync = call->row.kind == CALL_BARRIER || call->row.kind == CALL_ALTER;
  return is_sync && call->row.d == SYNCS_ALL && SEEN(state.mapped_stores);
}

// Returns false if the way has yet to list the caller's mappings.
INLINE bool begin_call(struct member* member, struct thread* thread) {
  end_busy(thread);
  count_passes(member, &thread->history);
  __builtin_memset(thread, 0, __builtin_offsetof(struct thread, id));
  thread->in_call = true;
  thread->ticket = TICKET_READ | TICKET_LEAVE;
  return refresh_mappings(member);
}

// Starts a member's call: stamps what it sends, and works out what it must wait for.
INLINE void check_call(struct verdict* verdict, struct member* member, struct thread* thread, const struct call* call) {
  if (!begin_call(member, thread)) return;
  if (!check_quiet(verdict, member, thread, call)) check_loud(verdict, member, thread, call);
  if (syncs_stores(call)) await_write_back(verdict, call);
  verdict->missing_page = missing_page();
  if (!verdict->missing_page) count_output(member, thread, verdict);
}
