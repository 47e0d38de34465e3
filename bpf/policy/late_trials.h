// Tries late writes on a group that makes several writes for each sync, and keeps them while they clearly pay.
//
// Each such write would wait for a commit of its own, perhaps under a lock that other writers need. That pays if the
// other connections mostly read, and not if they write too. Counts of holds cannot tell the two apart, so the group's
// rate of outputs is measured both ways. All its files that are written like this change together, since one early
// file would hold the replies that the others are late for.
#pragma once

#include "bpf/policy/dialect.h"

// Once late writes have proved useless, they are not tried for a time that doubles while that goes on. A server that
// has only paused, to start a new log file, is thus back at once.
#define SHORTEST_PAUSE_NS 25000000U
#define LONGEST_PAUSE_NS (32 * SHORTEST_PAUSE_NS)

#define LATE_SPAN_NS 40000000U        // over which the late rate is measured
#define PROVEN_AFTER_NS 250000000U    // the first spans flatter, as they let out what early writes had dammed up
#define LONGEST_TRIAL_NS 1000000000U  // then the early rate is measured again

enum { PASSES_A_WAIT = 2 };  // with fewer outputs than this for each, late writes are useless

struct late_trial {
  __u64 late_since_ns;  // 0 while writes are early
  __u64 span_start_ns;
  __u64 early_rate;       // outputs a second
  __u32 outputs, writes;  // in this span
  __u32 pause_ns;
};

// Call before each write. A trial starts only if early writes are `costly`. Returns `late_since_ns`.
VERIFIED_APART __u64 follow_trial(struct late_trial* trial, truth costly, __u64 now_ns) {
  GIVEN(trial);
  if (!trial->pause_ns) trial->pause_ns = SHORTEST_PAUSE_NS;
  ++trial->writes;
  const __u64 late_since_ns = trial->late_since_ns;
  const __u64 start_ns = trial->span_start_ns;
  if (now_ns < start_ns + (late_since_ns ? LATE_SPAN_NS : trial->pause_ns)) return late_since_ns;
  const __u64 rate = trial->outputs * 1000000000ULL / (now_ns - start_ns);
  const bool pays = 2 * rate >= 3 * trial->early_rate && trial->outputs >= PASSES_A_WAIT * trial->writes;
  if (!late_since_ns) {
    trial->early_rate = rate;
    if (costly && now_ns - start_ns < 2ULL * LONGEST_PAUSE_NS) trial->late_since_ns = now_ns;
  } else if (!pays || now_ns - late_since_ns > LONGEST_TRIAL_NS) {
    trial->late_since_ns = 0;
    if (trial->pause_ns < LONGEST_PAUSE_NS) trial->pause_ns *= 2;
    if (start_ns - late_since_ns > PROVEN_AFTER_NS) trial->pause_ns = SHORTEST_PAUSE_NS;
  }
  trial->span_start_ns = now_ns;
  trial->outputs = trial->writes = 0;
  return trial->late_since_ns;
}
