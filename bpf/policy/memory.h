// What a process's mappings let it learn, or tell, with no call.
#pragma once

#include "bpf/policy/groups.h"
#include "bpf/policy/objects.h"

#define MAPS_OUTSIDE (MEMBER_EXPOSED | MEMBER_MAPS_OUTSIDE)

INLINE bool is_known_exposed(const struct member* member) {
  return member && (SEEN(member->flags) & MAPS_OUTSIDE) == MAPS_OUTSIDE;
}

// For a mapping of one of the mount's files. An exposed member can copy from it to the outside with no call, and an
// outsider that has the file open can see what any member stores there.
VERIFIED_APART __u32 flags_of_mapped_file(__u64 address, truth shared) {
  struct file* file = (struct file*)address;
  const __u64 ino = READ(inode_on_mount(READ(file, f_inode)), i_ino);
  if (!LISTS_MAPPINGS) __sync_fetch_and_or(&state.mapped_by_members[inode_slot(ino) / 64], 1ULL << (ino % 64));
  if (LISTS_MAPPINGS && is_known_exposed(member_of(current_task()))) watch_file(file);
  if (!shared || !ino) return MEMBER_MAPS;
  raise_stamp(&state.inode_stamps[inode_slot(ino)], STAMP_ALWAYS_NEWEST);
  return MEMBER_MAPS | MEMBER_STORES | (has_watcher(ino, false) ? MAPS_OUTSIDE : 0);
}

// The same for memory that members made.
VERIFIED_APART __u32 flags_of_mapped_memory(__u64 address) {
  struct inode* inode = (struct inode*)address;
  struct member* member = member_of(current_task());
  if (member) share_memory(member, memory_group(inode), inode_key(inode));
  if (LISTS_MAPPINGS && is_known_exposed(member)) note_memory_given_away((__u64)inode);
  return MEMBER_SHARES;
}

// The member_flags that a mapping of this file brings.
VERIFIED_APART __u32 flags_of_mapping(__u64 file, truth shared) {
  struct object object = {};
  struct inode* inode = READ((struct file*)file, f_inode);
  if (shared) note_memory_mapped(inode);
  describe_file_at(&object, file);
  switch (object.target) {
    case TARGET_MOUNT:
    case TARGET_STACKED:
      return flags_of_mapped_file(file, shared);
    case TARGET_SCRATCH:
      return MEMBER_MAPS;
    case TARGET_MEMORY:
      return flags_of_mapped_memory((__u64)inode);
    case TARGET_RING:
      return READ((struct io_ring_ctx*)READ(object.file, private_data), flags) & IORING_SETUP_SQPOLL
                 ? MEMBER_RING | MEMBER_OPAQUE
                 : MEMBER_RING;
    default:
      if (!shared) return is_members_memory(inode) ? flags_of_mapped_memory((__u64)inode) : 0;
      return (__u32)READ(READ(inode, i_sb), s_magic) == AIO_RING_MAGIC ? MEMBER_RING : MAPS_OUTSIDE;
  }
}

INLINE void add_mapping_flags(struct member* member, __u32 flags) {
  if (flags & MEMBER_OPAQUE) become_opaque(member);
  set_flags(member, flags & ~MEMBER_OPAQUE);
}

enum { SEGMENT_SLOTS = 1 << 12 };

#if !LISTS_MAPPINGS

// The group of each System V segment, by a hash of its id. Two that collide are bridged.
__u64 segment_groups[SEGMENT_SLOTS];

// The key of each segment that members have attached. Its status will not do, since other channels take its slot in
// time. Two that collide stand for every key.
#define ANY_SEGMENT (~0ULL)
__u64 attached_segments[SEGMENT_SLOTS];

INLINE __u64* attached_segment(__u64 key) { return &attached_segments[(key >> 20) & (SEGMENT_SLOTS - 1)]; }

INLINE void note_segment_attached(__u64 key) {
  const __u64 other = __sync_val_compare_and_swap(attached_segment(key), 0, key);
  if (other && other != key) __sync_lock_test_and_set(attached_segment(key), ANY_SEGMENT);
}

INLINE bool may_be_members_segment(__u64 key) {
  const enum status status = status_of(key);
  const __u64 attached = SEEN(*attached_segment(key));
  return status == MADE_INSIDE || (status != GIVEN_AWAY && (attached == key || attached == ANY_SEGMENT));
}

VERIFIED_APART int follow_exposure(struct member* member) {
  GIVEN(member);
  const __u64 epoch = SEEN(state.memory_epoch);
  const __u64 changed = epoch ^ member->memory_epoch;
  const __u32 group_flags = member->group ? SEEN(group_at(member->group)->flags) : 0;
  const __u32 shared_flags = group_flags | (group_flags & GROUP_BRIDGED ? SEEN(group_at(0)->flags) : 0);
  if (((__u32)changed && member->flags & MEMBER_SHARES) || (changed >= FILE_EPOCH && member->flags & MEMBER_STORES) ||
      shared_flags & MEMBER_EXPOSED) {
    set_flags(member, MEMBER_EXPOSED);
  }
  member->memory_epoch = epoch;
  const __u32 flags = SEEN(member->flags);
  if (flags & MEMBER_EXPOSED && flags & MEMBER_MAPS && !(flags & MEMBER_COPIES_OUT) &&
      !(__sync_fetch_and_or(&member->flags, MEMBER_COPIES_OUT) & MEMBER_COPIES_OUT)) {
    __sync_fetch_and_add(&state.exposed_mappers, 1);
  }
  return 0;
}

// Mappings cannot be listed, but a member's are known from its start, and only exec makes it forget them.
INLINE bool refresh_mappings(struct member* member) {
  if (member->group || member->flags & MEMBER_MAPS || member->memory_epoch != SEEN(state.memory_epoch))
    follow_exposure(member);
  return true;
}

// The member_flags that mmap or shmat is about to bring, or has brought.
VERIFIED_APART __u32 flags_of_call(struct member* member, const struct call* call) {
  GIVEN(member && call);
  if (call->row.a == NO_ARGUMENT) {
    const __u64 key = ipc_key(IPC_MEMORY, argument(call, 0));
    if (status_of(key) != MADE_INSIDE) return MEMBER_EXPOSED;
    note_segment_attached(key);
    share_memory(member, &segment_groups[(key >> 20) & (SEGMENT_SLOTS - 1)], 0);
    return MEMBER_SHARES;
  }
  const __u64 flags = argument(call, call->row.b);
  if (flags & MAP_ANONYMOUS) {
    __u64 owner = 0;  // only a fork can share it
    if (flags & MAP_SHARED) share_memory(member, &owner, 0);
    return 0;
  }
  struct file* file = file_at(descriptors_of(current_task()), argument(call, call->row.a));
  return file ? flags_of_mapping((__u64)file, flags & MAP_SHARED && READ(file, f_mode) & FMODE_WRITE) : 0;
}

// After mmap or shmat. `member` is null for an outsider.
VERIFIED_APART int note_mapping(const struct call* call, struct member* member, __u64 address) {
  GIVEN(call && address);
  if (member) add_mapping_flags(member, flags_of_call(member, call));
  if (member && !is_exposed(current_task(), member)) return 0;
  if (call->row.a == NO_ARGUMENT) {
    const __u64 key = ipc_key(IPC_MEMORY, argument(call, 0));
    if (!may_be_members_segment(key)) return 0;
    note_given_away(key);
    __sync_fetch_and_add(&state.memory_epoch, 1);
  } else if (!(argument(call, call->row.b) & MAP_ANONYMOUS)) {
    struct object object = {};
    describe(&object, argument(call, call->row.a));
    if (shows_mount(&object)) watch_file(object.file);
    if (object.file) note_memory_given_away((__u64)READ(object.file, f_inode));
  }
  return 0;
}

#else

// Anonymous shared memory that the process made before it joined is its own, unless a fork has shared it since.
VERIFIED_APART __u32 flags_of_found_mapping(__u64 address, truth shared) {
  struct file* file = (struct file*)address;
  struct inode* inode = READ(file, f_inode);
  if (shared && READ(READ(inode, i_sb), s_magic) == TMPFS_MAGIC &&
      READ(READ(inode, i_mapping), i_mmap_writable.counter) == 1 && READ(inode, i_nlink) == 0 &&
      LOAD(__u64, READ(READ(file, f_path.dentry), d_name.name)) == WORD("dev/zero")) {
    note_memory_made(inode);
  }
  return (is_known_exposed(member_of(current_task())) ? MEMBER_MAPPINGS_EXPOSED : 0) |
         flags_of_mapping(address, shared);
}

INLINE bool must_list_mappings(struct member* member) {
  const __u32 flags = SEEN(member->flags);
  if (flags & MEMBER_UNSCANNED) return true;
  if (flags & (MEMBER_SHARES | MEMBER_STORES) && member->memory_epoch != SEEN(state.memory_epoch)) return true;
  if (flags & MEMBER_MAPS_OUTSIDE && !(flags & MEMBER_EXPOSED))
    __sync_fetch_and_and(&member->flags, ~(MEMBER_MAPS_OUTSIDE | MEMBER_MAPPINGS_EXPOSED));
  return is_known_exposed(member) && !(flags & MEMBER_MAPPINGS_EXPOSED);
}

// Returns false if the way has yet to list them. A listing that finds the member exposed is followed by another, which
// hands all else that it maps to the outside.
INLINE bool refresh_mappings(struct member* member) {
  if (!must_list_mappings(member)) return true;
  return scan_mappings(member) && (!must_list_mappings(member) || scan_mappings(member));
}

// The System V segments that members have made and attached. Only an attachment shows a segment's inode.
struct segment {
  __u64 key;
  struct inode* inode;
};
static struct segment segments[SEGMENT_SLOTS];

INLINE struct segment* segment_at(__u64 key) { return &segments[(key >> 20) & (SEGMENT_SLOTS - 1)]; }

// The inode of the segment that the caller knows by this id, or 0 if it is not listed.
VERIFIED_APART __u64 segment_inode(__u32 id) {
  const __u64 key = ipc_key(IPC_MEMORY, id);
  struct inode* inode = SEEN(segment_at(key)->inode);
  return SEEN(segment_at(key)->key) == key && READ(inode, i_ino) == id ? (__u64)inode : 0;
}

// Only the first attachment makes it members' memory, or a later one would take back what had been given away. A
// segment that finds no slot counts as outside.
VERIFIED_APART int note_segment_attached(__u32 id, __u64 inode) {
  const __u64 key = ipc_key(IPC_MEMORY, id);
  struct segment* slot = segment_at(key);
  struct inode* occupant = SEEN(slot->inode);
  if (status_of(key) != MADE_INSIDE) return 0;
  if (!occupant || READ(occupant, i_count.counter) <= 0 || !is_members_memory(occupant)) {
    *slot = (struct segment){key, (struct inode*)inode};
    note_memory_made((struct inode*)inode);
  }
  return change_status(key, 1 << MADE_INSIDE, READ_INSIDE);
}

// The caller has attached the segment, and its mappings are busy. A member's are listed later.
VERIFIED_APART int note_segment_attached_unseen(__u32 id) {
  struct inode* inode = (struct inode*)segment_inode(id);
  const bool is_inside = inode && is_members_memory(inode);
  if (is_inside && (member_of(current_task()) || join())) return 0;
  if (is_inside) note_memory_given_away((__u64)inode);
  return change_status(ipc_key(IPC_MEMORY, id), 1 << MADE_INSIDE, GIVEN_AWAY);
}

// After mmap or shmat. `member` is null for a process that is not a member yet.
VERIFIED_APART int note_mapping(const struct call* call, struct member* member, __u64 address) {
  GIVEN(call);
  const bool is_segment = call->row.a == NO_ARGUMENT;
  const __u64 flags = is_segment ? MAP_SHARED : argument(call, call->row.b);
  struct mapping mapping = {};
  if (!(flags & MAP_ANONYMOUS) && !is_segment) {
    mapping.file = (__u64)file_at(descriptors_of(current_task()), argument(call, call->row.a));
  }
  if (flags & MAP_SHARED && !find_mapping(&mapping, address)) {
    if (member && !mapping.file) set_flags(member, MEMBER_UNSCANNED);
    mapping.shared = READ((struct file*)mapping.file, f_mode) & FMODE_WRITE;  // as the kernel decides it
  }
  if (!mapping.file && is_segment) return note_segment_attached_unseen(argument(call, 0));
  if (!mapping.file) return 0;

  struct inode* inode = READ((struct file*)mapping.file, f_inode);
  if (is_segment) note_segment_attached(argument(call, 0), (__u64)inode);
  if (member && flags & MAP_ANONYMOUS) note_memory_made(inode);
  if (!member && !is_segment && !is_used_as_memory(inode)) note_memory_given_away((__u64)inode);
  const __u32 brought = flags_of_mapping(mapping.file, mapping.shared);
  if (!member && is_scratch(READ((struct file*)mapping.file, f_path.mnt))) return 0;
  if (!member && brought & (MEMBER_MAPS | MEMBER_SHARES)) {
    member = join();
    if (member) flags_of_mapping(mapping.file, mapping.shared);  // again, to put it in the memory's group
  }
  if (member) {
    add_mapping_flags(member, brought & MEMBER_EXPOSED ? brought | MEMBER_UNSCANNED : brought);
  } else if (brought & (MEMBER_MAPS | MEMBER_SHARES)) {
    watch_file((struct file*)mapping.file);
    if (is_segment) note_given_away(ipc_key(IPC_MEMORY, argument(call, 0)));
    note_memory_given_away((__u64)inode);
  }
  return 0;
}

#endif
