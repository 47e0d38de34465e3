// Which channels are carriers, and their stamps.
//
// A channel is known by a key that its receiving end and its senders can both work out. Its slot is one word, so that
// a sender checks and stamps it in one step:
//
//   | tag: 22 bits of the key | status: 2 bits | stamp: 40 bits |
//
// A channel with no slot is outside. A slot is given to another channel only while its stamp is durable.
//
// A key may use any slot of its bucket, or two busy channels that hash alike would take one slot from each other, at a
// commit each time. In a race a channel can claim two. It then has the later stamp, both slots get the higher
// status, and each change goes to both.
#pragma once

#include "bpf/policy/caller.h"

enum status {
  OUTSIDE,      // until a member reads it
  READ_INSIDE,  // a member was the last to read it
  MADE_INSIDE,  // a member made it, so that its senders are members too
  GIVEN_AWAY,   // its descriptor was sent to the outside
};

enum { CHANNEL_BUCKETS = 1 << 18, BUCKET_SLOTS = 4, TAG_SHIFT = STAMP_BITS + 2 };
#define STAMP_MASK ((1ULL << STAMP_BITS) - 1)

__u64 channel_slots[CHANNEL_BUCKETS][BUCKET_SLOTS];

#define EACH_SLOT(index) _Pragma("unroll") for (int index = 0; index < BUCKET_SLOTS; ++index)

INLINE __u64* bucket_of(__u64 key) { return channel_slots[(key >> 20) & (CHANNEL_BUCKETS - 1)]; }
INLINE bool is_slot_of(__u64 word, __u64 key) { return key && word >> TAG_SHIFT == key >> TAG_SHIFT; }
INLINE enum status status_in(__u64 word) { return (word >> STAMP_BITS) & 3; }
INLINE bool is_carrier(enum status status) { return status == READ_INSIDE || status == MADE_INSIDE; }

// The channel's word, or 0 if it has no slot.
VERIFIED_APART __u64 channel_word(__u64 key) {
  __u64* bucket = bucket_of(key);
  __u64 head = 0;
  __u64 stamp = 0;
  EACH_SLOT(i) {
    const __u64 word = SEEN(bucket[i]);
    if (!is_slot_of(word, key)) continue;
    head = later(head, word & ~STAMP_MASK);
    stamp = later(stamp, word & STAMP_MASK);
  }
  return head | stamp;
}

INLINE enum status status_of(__u64 key) { return status_in(channel_word(key)); }

// What a receiver may have learned. A splice that is filling the channel may have brought anything.
INLINE __u64 channel_stamp(__u64 key) {
  const __u64 word = channel_word(key);
  return word && busy(BUSY_FILLING, key) ? newest() : word & STAMP_MASK;
}

// Returns whether the slot is the channel's, is a carrier, and has `txn`.
VERIFIED_APART truth stamp_slot(__u64* slot, __u64 key, __u64 txn) {
  GIVEN(slot);
  UP_TO(attempt, SWAP_ATTEMPTS) {
    const __u64 word = SEEN(*slot);
    if (!is_slot_of(word, key) || !is_carrier(status_in(word))) return false;
    if ((word & STAMP_MASK) >= txn || __sync_val_compare_and_swap(slot, word, (word & ~STAMP_MASK) | txn) == word)
      return true;
  }
  return false;
}

// Hands `txn` to whoever receives from the channel. Returns false if that may be the outside.
VERIFIED_APART truth stamp_channel(__u64 key, __u64 txn) {
  __u64* bucket = bucket_of(key);
  bool is_stamped = false;
  EACH_SLOT(i) {
    if (!is_slot_of(SEEN(bucket[i]), key)) continue;
    if (!stamp_slot(&bucket[i], key, txn)) return false;
    is_stamped = true;
  }
  if (!is_stamped) return false;
  announce(txn);
  return !busy(BUSY_FORWARDING, key);
}

// Nothing tells when a channel ends, so the slot with the oldest stamp makes way. The new stamp is durable, and only
// keeps the channel from being the next to go. Returns false if every stamp is undurable.
INLINE bool claim_slot(__u64* bucket, const __u64* words, __u64 head) {
  __u64* slot = bucket;
  __u64 oldest = ~0ULL;
  EACH_SLOT(i) {
    if (words[i] && (words[i] & STAMP_MASK) >= (oldest & STAMP_MASK)) continue;
    oldest = words[i];
    slot = &bucket[i];
  }
  const __u64 durable = SEEN(state.durable);
  if ((oldest & STAMP_MASK) > durable) return false;
  __sync_val_compare_and_swap(slot, oldest, head | durable);
  return true;
}

// Returns false if it must be tried again. That is so after any claim, since another thread may have made one too.
VERIFIED_APART truth try_change_status(__u64 key, __u32 from, __u64 to) {
  __u64* bucket = bucket_of(key);
  __u64 words[BUCKET_SLOTS];
  __u64 present = 0;
  EACH_SLOT(i) {
    words[i] = SEEN(bucket[i]);
    if (is_slot_of(words[i], key)) present = later(present, words[i] & ~STAMP_MASK);
  }
  const __u64 head = from >> status_in(present) & 1 ? key >> TAG_SHIFT << TAG_SHIFT | to << STAMP_BITS : present;
  if (!present) return status_in(head) == OUTSIDE || !claim_slot(bucket, words, head);
  EACH_SLOT(i) {
    const __u64 word = words[i];
    const __u64 changed = head | (word & STAMP_MASK);
    if (is_slot_of(word, key) && word != changed && __sync_val_compare_and_swap(&bucket[i], word, changed) != word)
      return false;
  }
  return true;
}

// Sets the channel's status, if its present one is among the bits of `from`. Its stamp stays.
VERIFIED_APART int change_status(__u64 key, __u32 from, __u64 to) {
  if (!key) return 0;
  UP_TO(attempt, SWAP_ATTEMPTS) {
    if (try_change_status(key, from, to)) break;
  }
  return 0;
}

// A new object may have the key of an old one, so its maker overrides any status.
INLINE void note_made(__u64 key, bool inside) { change_status(key, ~0U, inside ? MADE_INSIDE : OUTSIDE); }

// The same for one that nothing can have been sent to yet. An outsider's also loses the old one's stamp, or its reader
// would join for news that it never had.
VERIFIED_APART int note_made_empty(__u64 key, truth inside) {
  __u64* bucket = bucket_of(key);
  EACH_SLOT(i) {
    const __u64 word = SEEN(bucket[i]);
    if (!inside && is_slot_of(word, key)) __sync_val_compare_and_swap(&bucket[i], word, 0);
  }
  note_made(key, inside);
  return 0;
}

INLINE void note_given_away(__u64 key) { change_status(key, ~0U, GIVEN_AWAY); }

INLINE void note_reader(__u64 key, bool inside) {
  const enum status present = status_of(key);
  if (inside && present == OUTSIDE) change_status(key, 1 << OUTSIDE, READ_INSIDE);
  if (!inside && is_carrier(present)) change_status(key, 1 << READ_INSIDE | 1 << MADE_INSIDE, OUTSIDE);
}

// Each tmpfs counts its inodes from 1, so address and number alone come round again. Its generations are random.
INLINE __u64 inode_key(struct inode* inode) {
  return inode ? mix((__u64)inode, READ(inode, i_ino) ^ (__u64)READ(inode, i_generation) << 32) : 0;
}

INLINE __u64 ipc_key(__u32 family, __u32 id) {
  return mix(mix((__u64)READ(READ(current_task(), nsproxy), ipc_ns), family), id);
}
