// Where the power is cut, and which of the unflushed writes survive.
#pragma once

#include <compare>
#include <optional>

#include "tools/powercut/recording.h"

namespace xsync::rig {

// With its recording, a cut names one crash image.
struct Cut {
  uint64_t event = 0;          // this many events have happened
  uint64_t seed = 0;           // for survivors()
  uint64_t recovery_seed = 0;  // unless 0, the power is cut again while the image is being mounted

  auto operator<=>(const Cut&) const = default;
};

// EVENT:SEED or EVENT:SEED:RECOVERY_SEED.
std::string to_text(const Cut& cut);
std::optional<Cut> parse_cut(std::string_view text);

// Whole sectors that reached the disk. Empty bytes are zeros.
struct Piece {
  uint64_t offset;
  uint64_t length;
  std::string_view bytes;

  bool operator==(const Piece&) const = default;
};

// How many of `events` lie up to and including the last flush.
size_t flushed_count(Events events);

// What survives of the writes after the last flush, in the order in which it lands. Seed 0 keeps nothing, seed 1 keeps
// all, and seeds 2 to 15 keep the writes whose bits are set in seed - 1. Any other draws subsets, orders and tears.
std::vector<Piece> survivors(Events events, uint64_t seed);

// What a mount had made of the disk when the power went again, at a moment that the seed draws.
std::vector<Piece> survivors_of_recovery(Events events, uint64_t seed);

// Cuts at each flush and each output after `start`, with every subset of up to four unflushed writes, and `samples`
// drawn images each. They come in an order that covers the whole timeline early, in case time runs out.
std::vector<Cut> plan_cuts(Events events, size_t start, uint64_t seed, uint64_t samples);

}  // namespace xsync::rig
