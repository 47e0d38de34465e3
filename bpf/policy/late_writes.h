// Chooses, for each group and file, whether a writer goes on at once or waits for the commit in its write.
//
// The threads of a process share one dependency, and so do the processes of a group. In a database server, one
// connection's log write therefore holds every other connection's next reply. A writer that waits in its write leaves
// no dependency behind, but it may hold a lock meanwhile, and cannot share a commit with its own later writes. Either
// is safe, so a wrong choice only costs time, and no count here needs to be exact.
//
//   early -> late   Other threads' outputs are held often, compared with how often the file is written.
//   late -> early   Fewer than two outputs pass during each of the writer's waits.
//
// A file that is synced after every few writes is a closer call, and late_trials.h decides it.
#pragma once

#include <asm/unistd_64.h>

#include "bpf/policy/late_trials.h"
#include "bpf/policy/members.h"
#include "bpf/policy/objects.h"

#define MEASURING_NS 500000000ULL  // the longest that one measurement of early writes lasts
#define BURST_GAP_NS 1000000U      // a write that follows a wait this closely is part of a burst
enum { FEWEST_HOLDS = 8, FEWEST_WRITES = 4, LATE_WRITES_MEASURED = 6 };
enum { RECENT_WRITES = 64, LONGEST_BATCH = 16, OUTPUT_COUNTERS = 1 << 10 };

// Of a group, or of a process that is in none.
struct output_counts {
  __u32 held;    // for a change that was not the thread's own
  __u32 passed;  // with no wait
  __u64 last_held_ns;
  struct late_trial trial;
};
static struct output_counts output_counts[OUTPUT_COUNTERS];

INLINE __u64 group_key(const struct member* member) { return mix(member->group, member->group ? 0 : member->pid); }
INLINE struct output_counts* counts_of(const struct member* member) {
  return &output_counts[(group_key(member) >> 40) & (OUTPUT_COUNTERS - 1)];
}
INLINE struct write_choice* choice_at(__u64 key) { return &state.write_choices[(key >> 40) & (WRITE_CHOICES - 1)]; }

// Whether waiting in the write can spare anybody a dependency.
INLINE bool can_spare_others(const struct member* member) {
  const __u32 flags = member->flags | (member->group ? group_at(member->group)->flags : 0);
  if (config.shared_precision || flags & (MEMBER_MAPS | MEMBER_EXPOSED)) return false;
  return member->group || READ(READ(current_task(), signal), live.counter) > 1;
}

// Call with each verdict at an entry.
VERIFIED_APART int count_output(const struct member* member, const struct thread* thread,
                                const struct verdict* verdict) {
  GIVEN(member && thread && verdict);
  if (!verdict->txn || (verdict->target < TARGET_PIPE && verdict->target != TARGET_SOCKET)) return 0;
  struct output_counts* counts = counts_of(member);
  ++counts->trial.outputs;
  if (is_durable(verdict->txn)) {
    ++counts->passed;
  } else if (is_durable(thread->history.own_change) && can_spare_others(member)) {
    ++counts->held;
    counts->last_held_ns = bpf_ktime_get_ns();
  }
  return 0;
}

// Call at each entry. A thread's next call is the first sign that its wait is over.
INLINE void count_passes(const struct member* member, struct history* history) {
  if (!history->late_write) return;
  struct write_choice* choice = choice_at(history->late_write);
  if (choice->key == history->late_write) {
    choice->passes += counts_of(member)->passed - history->passed_before;
    ++choice->waits;
  }
  history->late_write = 0;
}

// Call when a late write returns.
INLINE void note_resumed(const struct thread* thread) {
  if (thread && thread->history.late_write) choice_at(thread->history.late_write)->last_resumed_ns = bpf_ktime_get_ns();
}

INLINE void start_measuring(struct write_choice* choice, const struct output_counts* counts, __u64 now_ns) {
  choice->measuring_since_ns = now_ns;
  choice->held_before = counts->held;
  choice->writes = choice->waits = choice->passes = 0;
}

INLINE bool is_synced(const struct write_choice* choice) {
  return choice->recent_writes <= LONGEST_BATCH * choice->recent_syncs;
}

// Whether the file is synced after every few writes, and not after each one.
INLINE bool is_batched(const struct write_choice* choice) {
  return is_synced(choice) && 2 * choice->recent_writes >= 3 * choice->recent_syncs;
}

INLINE void count_write(struct write_choice* choice) {
  ++choice->writes;
  if (++choice->recent_writes < RECENT_WRITES) return;
  choice->recent_writes /= 2;
  choice->recent_syncs /= 2;
}

INLINE void give_up_late_writes(struct write_choice* choice, __u64 now_ns) {
  choice->late_since_ns = 0;
  choice->retry_ns = now_ns + choice->pause_ns;
  if (choice->pause_ns < LONGEST_PAUSE_NS) choice->pause_ns *= 2;
}

// A program that syncs a file would wait for the disk on any other file system. One that does not would never wait, so
// it is not made to wait twice running, and its early writes are measured again from time to time.
INLINE void reconsider(struct write_choice* choice, struct output_counts* counts, __u64 now_ns) {
  if (choice->recent_writes < FEWEST_WRITES) return;
  const __u32 held = counts->held - choice->held_before;
  const bool is_costly = held >= FEWEST_HOLDS && held >= (is_synced(choice) ? choice->writes / 2 : 2 * choice->writes);
  const bool goes_on = now_ns - choice->measuring_since_ns < MEASURING_NS;
  if (is_batched(choice)) {
    choice->late_since_ns = follow_trial(&counts->trial, is_costly, now_ns);
    if (!choice->late_since_ns && goes_on) return;
  } else if (!choice->late_since_ns) {
    if (is_costly && choice->writes >= 2 && now_ns >= choice->retry_ns) choice->late_since_ns = now_ns;
    if (!choice->late_since_ns && goes_on) return;
  } else if (!is_synced(choice) && now_ns - choice->last_resumed_ns < BURST_GAP_NS) {
    give_up_late_writes(choice, now_ns);
  } else if (choice->waits < LATE_WRITES_MEASURED) {
    return;
  } else if (choice->passes < PASSES_A_WAIT * choice->waits) {
    give_up_late_writes(choice, now_ns);
  } else {
    choice->pause_ns = SHORTEST_PAUSE_NS;
    if (!is_synced(choice) && now_ns - choice->late_since_ns > MEASURING_NS) choice->late_since_ns = 0;
  }
  start_measuring(choice, counts, now_ns);
}

INLINE void start_choice(struct write_choice* choice, __u64 key, const struct member* member) {
  choice->key = key;
  choice->pause_ns = SHORTEST_PAUSE_NS;
  choice->late_since_ns = choice->retry_ns = 0;
  choice->recent_writes = choice->recent_syncs = 0;
  choice->pid = member->pid;
  choice->uid = READ(READ(current_task(), cred), uid.val);
  bpf_probe_read_kernel(choice->program, sizeof choice->program, &READ(current_task(), group_leader)->comm);
}

// Before a write to the mount: whether it is to return only once it is durable.
VERIFIED_APART truth choose_late_write(const struct member* member, struct thread* thread) {
  GIVEN(member && thread);
  enum { O_DATA_SYNC = 010000 };
  struct output_counts* counts = counts_of(member);
  if (!counts->last_held_ns || !can_spare_others(member)) return false;
  const __u64 key = mix(group_key(member), thread->object.in);
  const __u64 now_ns = bpf_ktime_get_ns();
  struct write_choice* choice = choice_at(key);
  const bool is_idle = now_ns > choice->last_write_ns + WRITER_IDLE_NS;
  if (choice->key != key || is_idle) {
    if (now_ns > counts->last_held_ns + WRITER_IDLE_NS || (choice->late_since_ns && !is_idle)) return false;
    start_choice(choice, key, member);
    start_measuring(choice, counts, now_ns);
  }
  choice->last_write_ns = now_ns;
  reconsider(choice, counts, now_ns);
  count_write(choice);
  if (READ(thread->object.file, f_flags) & O_DATA_SYNC) ++choice->recent_syncs;
  if (!choice->late_since_ns) return false;
  bpf_probe_read_kernel_str(choice->file, sizeof choice->file,
                            READ(READ(thread->object.file, f_path.dentry), d_name.name));
  thread->history.late_write = key;
  thread->history.passed_before = counts->passed;
  __sync_fetch_and_add(&state.late_writes, 1);
  return true;
}

// The kernel may send one write in several requests. The daemon starts the commit at the one that ends here, and not
// only when the writer has been given a processor and reached the gate. A wrong guess costs just that time.
INLINE __u64 end_of_write(struct file* file, const struct call* call) {
  if (call->number != __NR_write && call->number != __NR_pwrite64) return 0;
  if (READ(file, f_flags) & O_APPEND) return READ(READ(file, f_inode), i_size) + argument(call, 2);
  return (call->number == __NR_write ? READ(file, f_pos) : argument(call, 3)) + argument(call, 2);
}

// Before an fsync of the inode: whether its writes are late.
VERIFIED_APART truth count_sync(const struct member* member, __u64 ino) {
  GIVEN(member);
  const __u64 key = mix(group_key(member), ino);
  struct write_choice* choice = choice_at(key);
  if (choice->key != key) return false;
  ++choice->recent_syncs;
  return choice->late_since_ns != 0;
}
