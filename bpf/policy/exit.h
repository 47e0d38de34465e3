// The policy at the exit of a call: what the process has learned, and who has made or read what.
#pragma once

#include "bpf/policy/calls.h"
#include "bpf/policy/closing.h"
#include "bpf/policy/holds.h"
#include "bpf/policy/late_writes.h"
#include "bpf/policy/memory.h"
#include "bpf/policy/names.h"
#include "bpf/policy/tickets.h"

// Joins the current process if the object has told it something. One that cannot join leaves the channel outside,
// and watches the file.
// A private /tmp recruits nobody: it may belong to the members of another mount. Returns whether it joined.
VERIFIED_APART truth outsider_receives(const struct object* object, truth consumes) {
  GIVEN(object);
  const bool is_file = shows_mount(object);
  const bool carries = object->target == TARGET_MEMORY || (is_channel(object) && consumes);
  if ((is_file || (carries && !is_durable(stamp_of(object)))) && join()) return true;
  if (is_file) watch_file(object->file);
  if (is_channel(object) && consumes) note_reader(object->in, false);
  return false;
}

// A descriptor that a call of this kind has returned, or given an address.
VERIFIED_APART int note_descriptor(__u32 fd, __u32 kind, truth inside) {
  struct object object = {};
  describe(&object, fd);
  // Only a TCP socket's key comes from its address.
  if (!object.file || ((kind == CALL_CONNECT || kind == CALL_BIND) && object.target == TARGET_UDP)) return 0;
  const bool is_opened = kind == CALL_OPEN || kind == CALL_OPEN_HOW;
  const bool is_new = !is_opened && kind != CALL_ADOPT;  // nobody else can have its object yet
  const __u32 mode = READ(object.file, f_mode);
  struct inode* inode = READ(object.file, f_inode);
  if (!SEES_REQUESTS && object.target == TARGET_MOUNT && !state.superblock) note_superblock((__u64)READ(inode, i_sb));
  if (!inside) outsider_receives(&object, false);
  if (inside && is_opened && shows_mount(&object))
    remove_watcher(READ(inode_on_mount(inode), i_ino), (__u64)object.file);
  if (is_new && object.target == TARGET_SOCKET) watch_if_raw((__u64)object.file);
  if (object.target == TARGET_TERMINAL && is_pty_master(object.file) && is_opened) {
    note_made_empty(object.in, inside);
    note_made_empty(object.out, inside);
  } else if (object.target == TARGET_EVENTFD && is_new) {
    note_made_empty(object.in, inside);
  } else if (is_channel(&object) && (is_new || mode & FMODE_CREATED)) {
    note_made(object.in, inside);
  } else if (is_channel(&object) && mode & FMODE_READ && (!inside || object.target != TARGET_TERMINAL)) {
    // A member that opens a FIFO for reading alone is its reader, before it first reads.
    if (!inside || !(mode & FMODE_WRITE)) note_reader(object.in, inside);
  } else if (inside && object.target == TARGET_FILE && (is_new || mode & FMODE_CREATED) &&
             READ(READ(inode, i_sb), s_magic) == TMPFS_MAGIC) {
    note_memory_made(inode);
  }
  return 0;
}

VERIFIED_APART int note_outside_marks(__u32 fd) {
  struct object group = {};
  describe(&group, fd);
  return group.target == TARGET_WATCH ? watch_newest_marks((__u64)group.file) : 0;
}

// Notes the objects that the call has made or taken up, by members and outsiders alike.
VERIFIED_APART int note_results(const struct call* call, __s64 result, truth inside) {
  GIVEN(call);
  enum { IN_PROGRESS = -115, IPC_CREATE_EXCLUSIVE = 03000 };
  const struct call_row* row = &call->row;
  __u32 fds[2];
  if (result < 0 && !(row->kind == CALL_CONNECT && result == IN_PROGRESS)) return 0;
  switch (row->kind) {
    case CALL_OPEN:
    case CALL_OPEN_HOW:
    case CALL_ADOPT:
    case CALL_MAKE:
      return note_descriptor(result, row->kind, inside);
    case CALL_MAKE_PAIR:
      if (!read_user(fds, sizeof fds, argument(call, row->a))) return 0;
      note_descriptor(fds[0], row->kind, inside);
      return note_descriptor(fds[1], row->kind, inside);
    case CALL_CONNECT:
    case CALL_BIND:
      return note_descriptor(argument(call, row->a), row->kind, inside);
    case CALL_WATCH:
      return HOLDS_ANYONE || inside ? 0 : note_outside_marks(argument(call, 0));
#if HOLDS_ANYONE
    case CALL_BARRIER:
      return note_entrances();
#endif
    case CALL_IPC_GET:
      if ((__u32)argument(call, row->a) == 0 ||
          (argument(call, row->b) & IPC_CREATE_EXCLUSIVE) == IPC_CREATE_EXCLUSIVE) {
        note_made_empty(ipc_key(row->d, result), inside);
      } else if (!inside && row->d != IPC_MEMORY) {
        note_reader(ipc_key(row->d, result), false);
      }
      return 0;
    default:
      return 0;
  }
}

INLINE bool has_operand(const struct call* call) {
  const __u8 kind = call->row.kind;
  return (kind >= CALL_READ && kind <= CALL_LOCK) || kind == CALL_CONTROL;
}

// For a process that is not a member: joins it if the call has shown it the mount or a carrier's contents.
VERIFIED_APART int outsider_returns(const struct call* call, __s64 result) {
  GIVEN(call);
  const __u8 kind = call->row.kind;
  struct object object = {};
  if (kind == CALL_READ || kind == CALL_INSPECT || kind == CALL_SPLICE || kind == CALL_VMSPLICE || kind == CALL_LOCK ||
      kind == CALL_ALTER || call->ipc_family || (kind == CALL_LOOKUP && call->row.a != NO_ARGUMENT)) {
    describe_operand(&object, call);
    const bool only_looks = kind == CALL_INSPECT || kind == CALL_LOOKUP || kind == CALL_ALTER;
    // FIONREAD tells how much a channel holds.
    if (kind == CALL_INSPECT && argument(call, 1) == FIONREAD && is_channel(&object) && !is_durable(stamp_of(&object)))
      join();
    outsider_receives(&object, !only_looks || call->ipc_family);
  } else if (kind == CALL_UNKNOWN) {
    describe(&object, argument(call, 0));
    outsider_receives(&object, true);
    describe(&object, result);
    outsider_receives(&object, false);
  }
  return 0;
}

// What a member depends on once it has changed or synced a file through its descriptor. If the answer was early, its
// change is in `newest_early`; if it was late, the change is durable. So another's late change, still under way, gives
// it no dependency. A refusal, such as ENOSPC, can show any change.
INLINE __u64 stamp_of_change(const struct object* file, const struct call* call, __s64 result) {
  const bool is_exact = call->row.kind == CALL_WRITE ? result > 0 : call->row.d == SYNCS_FILE && result == 0;
  return is_exact && (READ(READ(file->file, f_inode), i_mode) & S_IFMT) == S_IFREG ? SEEN(state.newest_early)
                                                                                   : newest();
}

// What a call on a descriptor or a System V object has told a member.
VERIFIED_APART int learn_from_operand(struct member* member, const struct object* object, const struct call* call,
                                      __s64 result) {
  GIVEN(member && object && call);
  const __u8 kind = call->row.kind;
  const bool looks = kind == CALL_READ || kind == CALL_INSPECT || kind == CALL_LOOKUP || kind == CALL_SPLICE;
  if (kind == CALL_LOCK) {
    take(member, ambient(member), ROUTE_AMBIENT);
  } else if (object->target == TARGET_MOUNT && !looks) {
    if (kind != CALL_CONTROL || !is_library_request(call))
      take(member, stamp_of_change(object, call, result), ROUTE_CHANGE);
  } else if (looks || !is_channel(object)) {
    take(member, stamp_of(object), object->target);
  } else {
    take(member, channel_stamp(object->out), object->target);
  }
  // An end of file, or an error, may tell of a process that died and stamped nothing.
  if (is_channel(object) && (kind == CALL_READ ? result <= 0 && !call->ipc_family : result < 0 && !looks)) {
    take(member, ambient(member), ROUTE_AMBIENT);
  }
  return 0;
}

// What the splice has moved is in its destination now.
VERIFIED_APART int finish_splice(struct member* member, const struct call* call) {
  GIVEN(member && call);
  struct object destination = {};
  describe(&destination, argument(call, call->row.b));
  if (destination.target == TARGET_MOUNT) take(member, newest(), ROUTE_CHANGE);
  if (is_channel(&destination)) stamp_channel(destination.out, dependency(member));
  return 0;
}

VERIFIED_APART int give_away_block(struct member* member, __u32 block) {
  GIVEN(member);
  const __u64 open = open_in_block(current_task(), block);
  REPEAT(i, open ? 64 : 0, 64) {
    if (open >> i & 1) give_away(member, block * 64 + i, false);
  }
  return 0;
}

// Whether the call has given the member an exempt name. If so its descriptors are outside from now on, and it must
// wait for the newest transaction before it outputs anything.
VERIFIED_APART truth becomes_exempt(struct member* member, const struct call* call) {
  GIVEN(member && call);
  if (call->row.kind != CALL_EXEC && call->row.kind != CALL_RENAME_SELF) return false;
  if (READ(current_task(), vfork_done) || !is_exempt()) return false;
  const __u32 count = block_count(current_task());
  REPEAT(block, count, FD_BLOCKS) give_away_block(member, block);
  return true;
}

// The call has shown where its path leads if it made a request of the daemon, or opened a file in that place.
VERIFIED_APART int prove_view(const struct thread* thread, const struct call* call, __s64 result) {
  GIVEN(thread && call);
  struct object opened = {};
  if (result >= 0 && (call->row.kind == CALL_OPEN || call->row.kind == CALL_OPEN_HOW)) describe(&opened, result);
  if (!thread->view_is_scratch) {
    if (thread->made_request || opened.target == TARGET_MOUNT) trust_view(thread->view);
  } else if (opened.target == TARGET_SCRATCH) {
    struct mount* mount = mount_of(READ(opened.file, f_path.mnt));
    if (READ(mount, mnt_ns) == current_mounts() && scratch_is_closed((__u64)mount)) trust_view(thread->view);
  }
  return 0;
}

// `thread` is null if the process was not a member at the call's entry.
VERIFIED_APART int learn(struct member* member, const struct thread* thread, const struct call* call, __s64 result) {
  GIVEN(member && call);
  struct object object = {};
  if (has_operand(call) || (thread && thread->inspects)) {
    if (thread) {
      object = thread->object;
    } else {
      describe_operand(&object, call);
    }
    learn_from_operand(member, &object, call, result);
    return call->row.kind == CALL_SPLICE ? finish_splice(member, call) : 0;
  }
  switch (call->row.kind) {
    case CALL_FORK:
    case CALL_CLOSE:
    case CALL_CLOSE_RANGE:
    case CALL_UNMASK:
    case CALL_MAKE:
    case CALL_MAKE_PAIR:
    case CALL_MAP:
    case CALL_RENAME_SELF:
      break;
    case CALL_UNMAP:
      if (member->flags & MEMBER_EXPOSED) set_flags(member, MEMBER_UNSCANNED);
      break;
    case CALL_POLL:
      if (result != 0) take(member, ambient(member), ROUTE_AMBIENT);
      break;
    case CALL_OBSERVE:
    case CALL_ANNOUNCE:
    case CALL_SIGNAL:
    case CALL_IPC_GET:
      take(member, ambient(member), ROUTE_AMBIENT);
      break;
    case CALL_RING_SETUP:
      add_mapping_flags(member, flags_of_mapping((__u64)file_at(descriptors_of(current_task()), result), false));
      break;
    case CALL_UNKNOWN:
      // It may have mapped anything.
      set_flags(member, LISTS_MAPPINGS ? MEMBER_UNSCANNED : MEMBER_EXPOSED);
      take(member, newest(), ROUTE_UNKNOWN);
      break;
    case CALL_RING_ENTER:
    case CALL_AIO_SUBMIT:
      take(member, newest_told(), TARGET_RING);
      break;
    case CALL_LOOKUP:
    case CALL_OPEN:
      // A group's stamp may be behind its member's.
      if (SEEN(member->group) || SEEN(member->dependency) < newest())
        take(member, stamp_of_names(call, result), ROUTE_NAME);
      break;
    default:
      take(member, newest(), ROUTE_NAME);
      break;
  }
  return 0;
}

// By the end of a call the kernel has paged its path in.
INLINE bool path_is_empty(const struct call* call) {
  char first = 0;
  return read_user(&first, 1, argument(call, call->row.b)) && first == 0;
}

// A late write that has succeeded leaves nothing to take. An fsync of its file takes only what has returned early.
INLINE bool ends_late_call(struct member* member, const struct thread* thread, const struct call* call, __s64 result) {
  if (!thread || !thread->is_late) return false;
  if (!HOLDS_ANYONE) note_resumed(thread);
  if (call->row.kind == CALL_WRITE) return result > 0;
  const __u64 of_file = stamp_of(&thread->object);
  const __u64 early = SEEN(state.newest_early);
  take(member, of_file < early ? of_file : early, ROUTE_CHANGE);
  return result == 0;
}

// Ends a call. Returns the caller's record, if it is a member by now.
INLINE struct member* end_call(struct member* member, const struct call* call, __s64 result) {
  if (!member && is_enrolled()) member = join();
  note_results(call, result, member && !is_exposed(current_task(), member));
  if (call->row.kind == CALL_MAP && result >= 0) note_mapping(call, member, result);
  if (!member) {
    outsider_returns(call, result);
    member = member_of(current_task());  // note_results() may have joined it too
    if (!member) return 0;
  }
  struct thread* thread = current_thread(false);
  if (thread && !thread->in_call) thread = 0;
  if (!PAGES_IN && thread && thread->may_inspect) thread->inspects = path_is_empty(call);
  if (!ends_late_call(member, thread, call, result)) learn(member, thread, call, result);
  if (thread) {
    if (call->row.kind == CALL_WRITE && thread->object.target == TARGET_MOUNT && !thread->is_late)
      thread->history.own_change = SEEN(member->dependency);
    if (thread->queued_txn) record_queued(thread->queued_txn, call->number, thread->object.target);
    if (thread->view) prove_view(thread, call, result);
    end_busy(thread);
    thread->in_call = false;
  }
  const bool may_turn_exempt = call->row.kind == CALL_EXEC || call->row.kind == CALL_RENAME_SELF;
  if (refresh_mappings(member) && thread && !may_turn_exempt) issue_ticket_for_faults(member, thread);
  return member;
}
