// Whether the kernel runs a hook for every event.
//
// Linux guards a BPF program against recursion with a counter for each processor. Where a hook can be preempted, or
// can sleep, the kernel then skips it for every other thread on that processor meanwhile, and their output leaves
// unchecked. No flag tells of this, so it is tried.
#pragma once

#include <string_view>

namespace xsync::tracker {

inline constexpr std::string_view kHooksSkipped =
    "this kernel may skip a BPF hook while another thread is inside it, which would let output leave early";

// True only on proof. Needs the privilege to load programs.
bool hooks_are_never_skipped(bool with_sleepable);

}  // namespace xsync::tracker
