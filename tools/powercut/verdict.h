// What became of one crash image.
#pragma once

#include <array>
#include <string>

#include "tools/powercut/cuts.h"

namespace xsync::rig {

enum class Verdict { kFine, kLostAfterOutput, kOutOfOrder, kCorrupt, kWillNotMount, kCheckerHung };

struct VerdictName {
  Verdict verdict;
  const char* key;  // in JSON and JUnit
  const char* words;
};

inline constexpr std::array<VerdictName, 6> kVerdictNames{{
    {Verdict::kFine, "fine", "fine"},
    {Verdict::kLostAfterOutput, "lost_after_output", "lost after output"},
    {Verdict::kOutOfOrder, "out_of_order", "out of order"},
    {Verdict::kCorrupt, "corrupt", "corrupt"},
    {Verdict::kWillNotMount, "will_not_mount", "will not mount"},
    {Verdict::kCheckerHung, "checker_hung", "checker hung"},
}};

inline const VerdictName& name_of(Verdict verdict) { return kVerdictNames.at(static_cast<size_t>(verdict)); }

// The exit statuses by which a checker names its verdict.
inline constexpr int kLostStatus = 81;
inline constexpr int kOutOfOrderStatus = 82;
inline constexpr int kCorruptStatus = 83;

struct Finding {
  Cut cut;
  Verdict verdict = Verdict::kFine;
  std::string message;  // what the checker or the mount command said, unless it is fine
};

}  // namespace xsync::rig
