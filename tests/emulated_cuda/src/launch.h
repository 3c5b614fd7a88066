// One launch of a kernel, and what a profiler would count in it.
#pragma once
#include <memory>

#include "cards.h"
#include "kernel.h"
#include "memory.h"

struct Launch {
    std::shared_ptr<const Kernel> kernel;
    std::array<unsigned, 3> grid, block;
    // Static and dynamic together.
    size_t shared_bytes;
    std::string parameters;
    const void *context;

    uint64_t blocks() const { return uint64_t(grid[0]) * grid[1] * grid[2]; }
    unsigned threads() const { return block[0] * block[1] * block[2]; }
    unsigned warps() const { return (threads() + WARP - 1) / WARP; }
};

struct Counters {
    // These are by warp.
    uint64_t instructions = 0, multiply_adds = 0, special_functions = 0, waits_for_memory = 0;
    uint64_t global_requests = 0, shared_requests = 0, local_requests = 0;
    uint64_t global_sectors = 0, global_bytes = 0, bank_conflicts = 0;
    // Lanes, of all global atomics, and of those whose address an earlier lane of the request has too.
    uint64_t global_atomics = 0, contended_atomics = 0;
    // Distinct sectors, summed over blocks and in the whole launch. Those must come from L2, and these from DRAM.
    uint64_t sectors_by_block = 0, distinct_sectors = 0;
};

struct Execution {
    Counters counters;
    std::vector<Allocation *> touched;
};

// execute.cpp. A kernel's fault is thrown.
Execution execute(const Launch &launch, int axis);
// replay.cpp. As `execute`, but may restore what an earlier launch wrote.
Counters execute_or_replay(const Launch &launch);

// model.cpp. How many blocks an SM can hold at once, and the time that an H100's limits allow.
unsigned blocks_per_sm(const Kernel &kernel, unsigned threads, size_t shared_bytes, const Card &card);
double modelled_seconds(const Launch &launch, const Counters &counters, const Card &card, bool follows_flush);
void append_counters(const char *path, const Launch &launch, const Counters &counters, const Card &card,
                     double seconds);
