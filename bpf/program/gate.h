// The gate: puts the current thread to sleep, inside the hook, until a transaction is durable.
#pragma once

#include <asm-generic/errno.h>

#include "bpf/program/members.h"

// By thread id. A full map hides a hold from `xsync status`, and changes nothing else.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, HOLDS);
  __type(key, __u32);
  __type(value, struct hold);
} holds SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1 << 18);
} ended_holds SEC(".maps");

// With no gate to sleep on, a held thread spins. Nobody could end it, so after this long it ends itself.
#define GATE_PATIENCE_NS 10000000000ULL

// libbpf 1.1 declares a 32-bit offset.
static long (*const read_at)(void* to, __u64 bytes, struct bpf_dynptr* from, __u64 offset,
                             __u64 flags) = (void*)BPF_FUNC_dynptr_read;

// Reads byte `txn` of the gate file, which the daemon answers once it is durable. No signal ends that read. Returns
// whether there was a gate to read. The keeper never touches its mapping: it is how the verifier comes by a trusted
// pointer to the file.
VERIFIED_APART truth sleep_at_gate(__u64 txn) {
  struct task_struct* keeper = bpf_task_from_pid((int)SEEN(state.keeper_pid));
  if (!keeper) return false;
  long result = -ENOTCONN;
  struct bpf_iter_task_vma mappings;
  bpf_iter_task_vma_new(&mappings, keeper, SEEN(state.gate_address));
  struct vm_area_struct* mapping = bpf_iter_task_vma_next(&mappings);
  struct file* gate = mapping ? mapping->vm_file : 0;
  if (gate && gate->f_inode->i_sb->s_dev == state.gate_device) {
    struct bpf_dynptr contents;
    char byte;
    if (bpf_dynptr_from_file(gate, 0, &contents) == 0) result = read_at(&byte, 1, &contents, txn, 0);
    bpf_dynptr_file_discard(&contents);
  }
  bpf_iter_task_vma_destroy(&mappings);
  bpf_task_release(keeper);
  return result != -ENOTCONN && result != -ECONNABORTED;
}

struct wait {
  __u64 txn;
  __u64 gate_seen_ns;
  __u32 tid;
};

// Only the durable number releases a live process: the read says nothing.
VERIFIED_APART truth wait_is_over(struct wait* wait NONNULL) {
  if (is_durable(wait->txn)) return true;
  if (SEEN(state.abandoned)) {
    const struct hold* hold = bpf_map_lookup_elem(&holds, &wait->tid);
    if (!hold || SEEN(hold->doomed)) return bpf_send_signal(SIGKILL), true;
  }
  if (sleep_at_gate(wait->txn)) wait->gate_seen_ns = bpf_ktime_get_ns();
  if (bpf_ktime_get_ns() - wait->gate_seen_ns < GATE_PATIENCE_NS) return false;
  bpf_send_signal(SIGKILL);
  return true;
}

// Loops have a bound of 2^23 rounds, so there are two of them.
enum { WAIT_ROUNDS = 1 << 22 };

VERIFIED_APART truth wait_many_rounds(struct wait* wait NONNULL) {
  FOR_RANGE(round, 0, WAIT_ROUNDS) {
    if (wait_is_over(wait)) return true;
  }
  return false;
}

VERIFIED_APART int wait_and_record(__u64 txn, __s32 call_number, __u32 target) {
  struct hold hold = {.txn = txn,
                      .start_ns = bpf_ktime_get_ns(),
                      .pid = process_id(current_task()),
                      .call = call_number,
                      .target = target};
  struct wait wait = {.txn = txn, .gate_seen_ns = hold.start_ns, .tid = (__u32)bpf_get_current_pid_tgid()};
  bpf_probe_read_kernel(hold.program, sizeof hold.program, &READ(current_task(), group_leader)->comm);
  bpf_map_update_elem(&holds, &wait.tid, &hold, BPF_ANY);
  FOR_RANGE(round, 0, WAIT_ROUNDS) {
    if (wait_many_rounds(&wait)) break;
  }
  bpf_map_delete_elem(&holds, &wait.tid);

  hold.wait_ns = bpf_ktime_get_ns() - hold.start_ns;
  __sync_fetch_and_add(&state.holds, 1);
  __sync_fetch_and_add(&state.hold_total_ns, hold.wait_ns);
  raise_stamp(&state.hold_max_ns, hold.wait_ns);
  bpf_ringbuf_output(&ended_holds, &hold, sizeof hold, 0);
  return 0;
}

INLINE void hold_until(__u64 txn, const struct call* call, __u32 target) {
  if (!is_durable(txn) && !config.holds_nothing) wait_and_record(txn, call->number, target);
}
