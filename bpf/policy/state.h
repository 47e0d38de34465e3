// The tracker's maps, and the arithmetic of stamps.
//
// A stamp is the newest transaction that something may have seen. It only rises. The sender raises a stamp before its
// data moves, and the receiver reads the stamp afterwards.
#pragma once

#include "bpf/policy/way.h"

const volatile struct tracker_config config;
struct tracker_state state;

// What a descriptor leads to.
struct object {
  struct file* file;
  __u64 in;   // the inode number on the mount; for a channel, the key of what it receives
  __u64 out;  // the same, for what it sends; 0 if the receiver is unknown
  // Narrow, since clang's switch compares with signs. With 32 bits, Linux 6.18's verifier follows branches that cannot
  // be taken, and logs a warning.
  __u8 target;
};

struct call {
  __u64 arguments[8];  // the last, at NO_ARGUMENT, is 0
  __s32 number;
  struct call_row row;
  __u8 ipc_family;  // set if argument a is a System V object, not a descriptor
};

// What a thread remembers from one call to the next: see late_writes.h.
struct history {
  __u64 own_change;  // the transaction of its last early write
  __u64 late_write;  // the key of the choice, if its last call was a late write
  __u32 passed_before;
};

// What a member's thread remembers from the entry of a call to its exit.
struct thread {
  struct object object;  // another thread may close the descriptor meanwhile
  __u64 view;            // to be trusted, if the call turns out to reach the mount
  __u32 busy[2];         // one more than each busy counter that the call has raised
  __u32 member_flags;    // for the address space after an exec; 0 if that is not to be a member
  __u8 is_checked;       // compat: by a warden, before the call began
  __u8 in_call;
  __u8 ticket;
  __u8 made_request;
  __u8 view_is_scratch;
  __u8 inspects;      // a path call that turned out to be about a descriptor
  __u8 may_inspect;   // compat: the same if its path is empty, which was not paged in at the entry
  __u8 is_late;       // a late write, or an fsync of a file whose writes are late
  __u8 detail_kind;   // of what is at `detail`
  __u8 detail_bytes;  // at most
  __u16 rights_sent;  // the descriptors that it has given away
  __u64 detail;       // the address of the path or the socket address that it names, for `xsync status`
  __u64 queued_txn;   // what it has made a socket's packets wait for
  __u64 late_end;     // for its ticket
  // These outlast the call.
  __u32 id;  // without task storage: in the mount's pid namespace
  struct history history;
};

// Members, by the address of their mm_struct, or of their task_struct if MEMBER_BORROWED.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, MOST_MEMBERS);
  __type(key, __u64);
  __type(value, struct member);
} members SEC(".maps");

// An inode's stamp once it is mapped for writing: stores reach its pages with no call.
#define STAMP_ALWAYS_NEWEST (~0ULL)

// A race is lost only to a thread that raised the same stamp, so this many losses in a row do not happen.
enum { SWAP_ATTEMPTS = 64 };

INLINE __u64 later(__u64 a, __u64 b) { return a > b ? a : b; }
INLINE __u64 newest(void) { return SEEN(state.newest); }
INLINE bool is_durable(__u64 txn) { return txn <= SEEN(state.durable); }
INLINE __u64 argument(const struct call* call, __u8 position) { return call->arguments[position & 7]; }

VERIFIED_APART int raise_contended(__u64* stamp, __u64 txn) {
  GIVEN(stamp);
  UP_TO(attempt, SWAP_ATTEMPTS) {
    const __u64 old = SEEN(*stamp);
    if (old >= txn || __sync_val_compare_and_swap(stamp, old, txn) == old) break;
  }
  return 0;
}

INLINE void raise_stamp(__u64* stamp, __u64 txn) {
  if (SEEN(*stamp) < txn) raise_contended(stamp, txn);
}

INLINE __u64 inode_stamp(__u64 ino) {
  const __u64 stamp = SEEN(state.inode_stamps[inode_slot(ino)]);
  return stamp == STAMP_ALWAYS_NEWEST ? newest() : stamp;
}

// What arrives of a dependency that travels by a route. The tests' controls compile in a definition that loses some.
#ifdef ROUTES_HEADER
#include ROUTES_HEADER
#else
INLINE __u64 along(__u32 route, __u64 txn) { return txn; }
#endif

INLINE bool must_wait(const struct verdict* verdict) { return !is_durable(along(ROUTE_HOLD, verdict->txn)); }

// Closes, locks, signals, exits and readiness share one stamp.
INLINE void announce(__u64 txn) { raise_stamp(&state.ambient, txn); }

INLINE __u64 ambient(const struct member* member) {
  return later(SEEN(state.ambient), member->flags & MEMBER_WATCHES ? along(TARGET_WATCH, newest()) : 0);
}

INLINE __u32* busy_counter(__u32 slot) {
  barrier_var(slot);
  return &state.busy[slot & (BUSY_COUNTERS - 1)];
}

INLINE __u32 busy(enum busy_reason reason, __u64 key) { return SEEN(*busy_counter(busy_slot(reason, key))); }

// The kernel has refused to record something, and nothing will tell when that stops mattering. From now on every answer
// is late.
INLINE void lose_track(void) { __sync_fetch_and_or(&state.busy[BUSY_OPAQUE], 1U << 30); }

// Raises a counter until the call returns or the thread ends. A call raises at most two.
INLINE void be_busy(struct thread* thread, __u32 slot) {
  __sync_fetch_and_add(busy_counter(slot), 1);
  thread->busy[1] = thread->busy[0];
  thread->busy[0] = slot + 1;
}

INLINE void end_busy(struct thread* thread) {
  if (thread->busy[0]) __sync_fetch_and_add(busy_counter(thread->busy[0] - 1), -1);
  if (thread->busy[1]) __sync_fetch_and_add(busy_counter(thread->busy[1] - 1), -1);
  thread->busy[0] = thread->busy[1] = 0;
}

// See groups.h.
enum { GROUPS = 1 << 14, GROUP_BRIDGED = 1 << 30 };
struct group {
  __u64 stamp;
  __u32 flags;  // those of its members that reach the others; never cleared
};
static struct group groups[GROUPS];

INLINE struct group* group_at(__u32 id) {
  barrier_var(id);
  return &groups[id & (GROUPS - 1)];
}

// All that a finished change or a channel can have told anybody. A late change that is still under way is left out.
INLINE __u64 newest_told(void) { return later(SEEN(state.newest_early), SEEN(state.ambient)); }

// Adds to the member's dependency what it can have learned with no call.
VERIFIED_APART int catch_up(struct member* member) {
  GIVEN(member);
  const __u32 id = SEEN(member->group);
  __u32 flags = SEEN(member->flags);
  __u64 txn = 0;
  if (id) {
    // A read may be filling the group's memory, and takes its stamp only when it returns. So it is looked for first.
    if (busy(BUSY_READING, id)) txn = newest_told();
    txn = along(TARGET_MEMORY, later(txn, SEEN(group_at(id)->stamp)));
    flags |= SEEN(group_at(id)->flags);
  }
  if (flags & MEMBER_RING) txn = later(txn, along(TARGET_RING, newest_told()));
  if (flags & MEMBER_MAPS) txn = later(txn, along(TARGET_MEMORY, newest()));
  if (config.shared_precision) txn = newest();
  raise_stamp(&member->dependency, txn);
  return 0;
}

// What the process may have seen.
INLINE __u64 dependency(struct member* member) {
  const __u32 flags = SEEN(member->flags);
  const bool learns_unseen = config.shared_precision || flags & (MEMBER_MAPS | MEMBER_RING) || SEEN(member->group);
  if (learns_unseen && (HOLDS_ANYONE || !(flags & MEMBER_EXEMPT))) catch_up(member);
  return SEEN(member->dependency);
}
