// A time for a launch, from its counters. It is the slowest of several limits, and has not been fitted to any card.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "launch.h"
#include "status.h"

namespace {

// Published for the H100 SXM. Any other card of the table differs only in its SMs, their capacity, and its L2.
constexpr double HERTZ = 1.98e9;
constexpr double DRAM_BYTES_PER_SECOND = 3.35e12;
constexpr double SCHEDULERS_PER_SM = 4;
constexpr double SPECIAL_FUNCTION_LANES_PER_SM = 16;
constexpr double L1_BYTES_PER_CYCLE = 128;
constexpr unsigned REGISTERS_PER_SM = 65536;
// A warp's registers are allocated in multiples of this.
constexpr unsigned REGISTER_GRANULE = 256;
// The system takes this much shared memory for each block, from capability 8.0.
constexpr size_t RESERVED_SHARED_BYTES = 1024;

// NVIDIA does not publish these. They are round guesses.
constexpr double L2_BYTES_PER_SECOND = 5.5e12;
constexpr double CYCLES_BETWEEN_A_WARPS_INSTRUCTIONS = 3;
constexpr double CYCLES_FOR_A_LOAD = 250;
constexpr double CYCLES_TO_START_A_BLOCK = 100;
constexpr double ATOMICS_PER_CYCLE = 64;
constexpr double SECONDS_TO_START_A_KERNEL = 2e-6;

}  // namespace

unsigned blocks_per_sm(const Kernel &kernel, unsigned threads, size_t shared_bytes, const Card &card) {
    const unsigned warps = (threads + WARP - 1) / WARP;
    const unsigned granules = (std::max(1u, kernel.machine_registers) * WARP + REGISTER_GRANULE - 1) / REGISTER_GRANULE;
    // Each scheduler has its own quarter of the registers.
    const unsigned warps_by_registers = REGISTERS_PER_SM / 4 / (granules * REGISTER_GRANULE) * 4;
    const size_t shared = std::max<size_t>(1, shared_bytes + (card.capability >= 80 ? RESERVED_SHARED_BYTES : 0));
    return std::min({card.blocks_per_sm, card.threads_per_sm / WARP / warps, warps_by_registers / warps,
                     unsigned(card.shared_per_sm / shared)});
}

double modelled_seconds(const Launch &launch, const Counters &counters, const Card &card, bool follows_flush) {
    const Kernel &kernel = *launch.kernel;
    const double blocks_on_busiest_sm = std::ceil(double(launch.blocks()) / card.sms);
    const double share = blocks_on_busiest_sm / launch.blocks();
    const double waves =
        std::ceil(blocks_on_busiest_sm / blocks_per_sm(kernel, launch.threads(), launch.shared_bytes, card));

    // Spills are not in the PTX. They are taken to be spread evenly over it.
    double length = 1;
    for (const auto &block : kernel.blocks) length += block.instructions;
    const double spills = counters.instructions * (kernel.spill_bytes / 4.0) / length;

    const double issuing = share * (counters.instructions + spills) / SCHEDULERS_PER_SM;
    const double special = share * counters.special_functions * WARP / SPECIAL_FUNCTION_LANES_PER_SM;
    const double global_turns =
        std::max<double>(counters.global_requests, counters.global_sectors * SECTOR_BYTES / L1_BYTES_PER_CYCLE);
    const double in_l1 = share * (global_turns + counters.shared_requests + counters.bank_conflicts +
                                  counters.local_requests + counters.contended_atomics + spills);
    const double of_all_warps = (counters.instructions + spills) * CYCLES_BETWEEN_A_WARPS_INSTRUCTIONS +
                                counters.waits_for_memory * CYCLES_FOR_A_LOAD;
    const double latency = waves * (CYCLES_TO_START_A_BLOCK + of_all_warps / (launch.blocks() * launch.warps()));
    const double atomics =
        counters.global_atomics / std::clamp<double>(counters.distinct_sectors, 1, ATOMICS_PER_CYCLE);

    // The two halves of the L2 may each hold a copy of the same data.
    const double footprint = counters.distinct_sectors * SECTOR_BYTES;
    const double from_dram = follows_flush || footprint > card.l2_bytes / 2 ? footprint / DRAM_BYTES_PER_SECOND : 0;
    const double from_l2 = counters.sectors_by_block * SECTOR_BYTES / L2_BYTES_PER_SECOND;
    return SECONDS_TO_START_A_KERNEL +
           std::max({std::max({issuing, special, in_l1, latency, atomics}) / HERTZ, from_dram, from_l2});
}

void append_counters(const char *path, const Launch &launch, const Counters &counters, const Card &card,
                     double seconds) {
    const Kernel &kernel = *launch.kernel;
    const double warps = blocks_per_sm(kernel, launch.threads(), launch.shared_bytes, card) * launch.warps();
    FILE *file = fopen(path, "a");
    if (!file) throw Error{INVALID_VALUE, std::string("EMULATED_CUDA_COUNTERS: can't write to ") + path};
    fprintf(file,
            R"({"kernel": "%s", "blocks": %lu, "threads": %u, "instructions": %lu, "multiply_adds": %lu, )"
            R"("global_sectors": %lu, "global_bytes": %lu, "bank_conflicts": %lu, "contended_atomics": %lu, )"
            R"("registers": %u, "spill_bytes": %u, "shared_bytes": %zu, "occupancy": %.4f, "seconds": %.6e})"
            "\n",
            kernel.name.c_str(), launch.blocks(), launch.threads(), counters.instructions, counters.multiply_adds,
            counters.global_sectors, counters.global_bytes, counters.bank_conflicts, counters.contended_atomics,
            kernel.machine_registers, kernel.spill_bytes, launch.shared_bytes, warps * WARP / card.threads_per_sm,
            seconds);
    fclose(file);
}
