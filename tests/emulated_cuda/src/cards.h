// The cards that can be emulated, and which of them a process sees.
#pragma once
#include <cstddef>
#include <vector>

struct Card {
    const char *key, *name;
    // 86 for 8.6.
    unsigned capability;
    unsigned sms, shared_per_sm, blocks_per_sm, threads_per_sm, l2_bytes, gibibytes;
};

// These are the same on all of them.
constexpr unsigned MOST_THREADS = 1024, MOST_THREADS_IN_Z = 64, MOST_BLOCKS_IN_X = 0x7fffffff,
                   MOST_BLOCKS_IN_Y_OR_Z = 65535;
constexpr size_t MOST_SHARED_BYTES = 48 << 10;

// As nvidia-smi would number them.
const std::vector<Card> &installed_cards();
// For each of CUDA's ordinals, its place among the installed cards.
const std::vector<int> &visible_cards();
