// The state of a launch while it runs.
#pragma once
#include "launch.h"

using LaneMask = uint32_t;

struct ThreadBlock {
    // Which of the resident places it has, and a number that rises with every block of the process.
    int place = 0;
    uint32_t serial = 0;
    std::vector<char> shared;
    unsigned running = 0, at_barrier = 0;
};

struct Warp {
    // Lanes that are at the same basic block.
    struct Group {
        int block;
        LaneMask lanes;
    };
    ThreadBlock *owner;
    std::vector<Register> registers;
    // Each lane's, one after another.
    std::vector<char> local;
    LaneMask existing;
    Group active;
    size_t next_step;
    std::vector<Group> ready, at_barrier;
};

// accesses.cpp. Performs and counts a launch's loads, stores and atomics.
class Accesses {
    const Launch &launch;
    Execution &execution;
    const uint64_t number;
    const uint32_t first_serial;

    struct Request;
    void global(const Request &request);
    void shared(const Request &request);
    void within(const Request &request, char *start, size_t bytes, size_t bytes_between_lanes, const char *what);
    void transfer(const Request &request, char *start, size_t bytes_between_lanes);
    void in_space(Space space, const Step &step, Warp &warp, LaneMask lanes, int64_t offset);
    [[noreturn]] void fault(int status, const char *what, const Step &step, uint64_t address) const;

public:
    Accesses(const Launch &launch, Execution &execution, uint32_t first_serial);
    void perform(const Step &step, Warp &warp, LaneMask lanes);
};

template <class Test> LaneMask lanes_where(Test test) {
    uint64_t lanes = 0;
    for (uint64_t lane = 0; lane < WARP; lane++) lanes |= uint64_t(test(lane)) << lane;
    return lanes;
}

template <class Action> void for_each_lane(LaneMask lanes, Action action) {
    if (lanes == ~0u)
        for (int lane = 0; lane < WARP; lane++) action(lane);
    else
        for (; lanes; lanes &= lanes - 1) action(__builtin_ctz(lanes));
}
