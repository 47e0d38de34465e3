#include "fsd/supervisor/hold_ranking.h"

#include <algorithm>

namespace xsync::supervisor {
namespace {

bool outranks(const HoldRanking::Cause& one, const HoldRanking::Cause& other) {
  return std::tie(one.commits, one.wait_total_ns) > std::tie(other.commits, other.wait_total_ns);
}

}  // namespace

void HoldRanking::add(const tracker::Hold& hold) {
  const auto key = std::tuple(hold.program, hold.call, hold.target);
  if (causes_.size() == kMaxCauses && !causes_.contains(key)) {
    const auto by_rank = [](const auto& one, const auto& other) { return outranks(one.second, other.second); };
    causes_.erase(std::max_element(causes_.begin(), causes_.end(), by_rank));
  }
  Cause& cause = causes_.try_emplace(key, Cause{hold.program, hold.call, hold.target}).first->second;
  ++cause.holds;
  cause.wait_total_ns += hold.wait_ns;
  if (hold.txn > counted_up_to_) {
    ++cause.commits;
    counted_up_to_ = hold.txn;
  }
}

std::vector<HoldRanking::Cause> HoldRanking::top(size_t count) const {
  std::vector<Cause> ranked;
  ranked.reserve(causes_.size());
  for (const auto& [key, cause] : causes_) ranked.push_back(cause);
  std::sort(ranked.begin(), ranked.end(), outranks);
  ranked.resize(std::min(count, ranked.size()));
  return ranked;
}

}  // namespace xsync::supervisor
