// Runs a launch. Blocks start in a shuffled order, and their warps take turns of random lengths.
//
// A card runs hundreds of blocks at once, and this runs two. Blocks that race for one address nearly always differ
// along one axis of the grid, so the order keeps each line along an axis together, and the caller tries each axis in
// turn.
#include <algorithm>
#include <cfenv>
#include <numeric>

#include "status.h"
#include "warp.h"

namespace {

// In steps. A turn can end between a load and the store that follows it, which is how a race shows.
constexpr unsigned LONGEST_TURN = 256;
// A warp is taken to wait for memory once for this many loads of a basic block, since ptxas issues them together.
constexpr unsigned LOADS_IN_FLIGHT = 8;
uint32_t blocks_so_far;

LaneMask where_true(const Register &predicate) {
    return lanes_where([&](size_t lane) { return predicate.lane[lane] & 1; });
}

void broadcast(Register &into, uint64_t value) { std::ranges::fill(into.lane, value); }

void join(std::vector<Warp::Group> &groups, Warp::Group arriving) {
    if (!arriving.lanes || arriving.block == NONE) return;
    const auto met = std::ranges::find(groups, arriving.block, &Warp::Group::block);
    if (met == groups.end()) groups.push_back(arriving);
    else met->lanes |= arriving.lanes;
}

void compute(const Step &step, Warp &warp, LaneMask lanes) {
    uint64_t *into = warp.registers[step.results[0]].lane;
    const bool writes_all = step.is_temporary || lanes == warp.existing;
    Register values;
    if (step.rounding) fesetround(step.rounding);
    step.operation(writes_all ? into : values.lane, warp.registers.data(), step.sources.data());
    if (step.rounding) fesetround(FE_TONEAREST);
    if (!writes_all)
        for (uint64_t lane = 0; lane < WARP; lane++)
            into[lane] = uint64_t(lanes) >> lane & 1 ? values.lane[lane] : into[lane];
}

void shuffle(const Step &step, Warp &warp, LaneMask lanes) {
    const Register values = warp.registers[step.sources[0]];
    for_each_lane(lanes, [&](int lane) {
        const int distance = warp.registers[step.sources[1]].lane[lane] & 31,
                  packed = warp.registers[step.sources[2]].lane[lane];
        const int segment = packed >> 8 & 31, start = lane & segment, limit = start | (packed & 31 & ~segment);
        const int wanted = step.direction == Step::Up          ? lane - distance
                           : step.direction == Step::Down      ? lane + distance
                           : step.direction == Step::Butterfly ? lane ^ distance
                                                               : start | (distance & ~segment);
        const bool is_in_range = step.direction == Step::Up ? wanted >= limit : wanted <= limit;
        const int from = is_in_range ? wanted : lane;
        // What a lane that takes no part gives is undefined.
        warp.registers[step.results[0]].lane[lane] = lanes >> from & 1 ? values.lane[from] : randomness()();
        if (step.results[1] != NONE) warp.registers[step.results[1]].lane[lane] = is_in_range;
    });
}

// An order of the numbers below `count`.
struct Shuffled {
    uint64_t count, first, stride;

    explicit Shuffled(uint64_t count) : count(count), first(randomness()() % count) {
        do stride = randomness()() % count + 1;
        while (std::gcd(stride, count) != 1);
    }
    uint64_t operator[](uint64_t place) const { return (first + __uint128_t(place) * stride) % count; }
};

class Executor {
    const Launch &launch;
    const Kernel &kernel;
    Execution execution;
    Accesses accesses;
    std::array<ThreadBlock, RESIDENT_BLOCKS> resident;
    std::vector<Warp> warps;
    std::vector<Warp *> runnable;
    const int axis_of_lines;
    const Shuffled lines, along_a_line;
    uint64_t started = 0;

    Warp new_warp(ThreadBlock &owner, unsigned index) const {
        Warp warp{&owner, std::vector<Register>(kernel.register_count),
                  std::vector<char>((kernel.local_bytes + 15) / 16 * 16 * WARP)};
        memory::fill_with_garbage(warp.registers.data(), warp.registers.size() * sizeof(Register));
        for (auto [name, value] : kernel.constants) broadcast(warp.registers[name], value);
        broadcast(warp.registers[WARPID], index);
        for (int axis = 0; axis < 3; axis++)
            broadcast(warp.registers[NTID + axis], launch.block[axis]),
                broadcast(warp.registers[NCTAID + axis], launch.grid[axis]);
        for (unsigned lane = 0; lane < WARP; lane++) {
            unsigned thread = index * WARP + lane;
            warp.existing |= LaneMask(thread < launch.threads()) << lane;
            warp.registers[LANEID].lane[lane] = lane;
            for (int axis = 0; axis < 3; thread /= launch.block[axis++])
                warp.registers[TID + axis].lane[lane] = thread % launch.block[axis];
        }
        return warp;
    }

    void start_next_block(ThreadBlock &block) {
        if (started == launch.blocks()) return;
        uint64_t index[3], line = lines[started / along_a_line.count];
        index[axis_of_lines] = along_a_line[started++ % along_a_line.count];
        for (int axis = 0; axis < 3; axis++)
            if (axis != axis_of_lines) index[axis] = line % launch.grid[axis], line /= launch.grid[axis];
        block.serial = ++blocks_so_far, block.running = launch.warps();
        memory::fill_with_garbage(block.shared.data(), block.shared.size());
        for (Warp &warp : warps) {
            if (warp.owner != &block) continue;
            memory::fill_with_garbage(warp.local.data(), warp.local.size());
            for (int axis = 0; axis < 3; axis++) broadcast(warp.registers[CTAID + axis], index[axis]);
            warp.ready = {{0, warp.existing}};
            enter_next_group(warp);
            runnable.push_back(&warp);
        }
    }

    // False if every lane has ended or is at a barrier.
    bool enter_next_group(Warp &warp) {
        if (warp.ready.empty()) return false;
        const auto earliest = std::ranges::min_element(warp.ready, {}, &Warp::Group::block);
        warp.active = *earliest, warp.next_step = 0;
        warp.ready.erase(earliest);
        const BasicBlock &block = kernel.blocks[warp.active.block];
        execution.counters.instructions += block.instructions;
        execution.counters.multiply_adds += block.multiply_adds;
        execution.counters.special_functions += block.special_functions;
        execution.counters.waits_for_memory += (block.global_loads + LOADS_IN_FLIGHT - 1) / LOADS_IN_FLIGHT;
        return true;
    }

    void perform(const Step &step, Warp &warp) {
        const LaneMask lanes = warp.active.lanes & (step.guard == NONE ? ~0u : where_true(warp.registers[step.guard]));
        if (!lanes) return;
        switch (step.kind) {
        case Step::Compute: return compute(step, warp, lanes);
        case Step::Shuffle: return execution.counters.shared_requests++, shuffle(step, warp, lanes);
        case Step::Ballot:
            return broadcast(warp.registers[step.results[0]], lanes & where_true(warp.registers[step.sources[0]]));
        case Step::Trap: throw Error{LAUNCH_FAILED, kernel.name + " executes a trap"};
        default: return accesses.perform(step, warp, lanes);
        }
    }

    // False if the warp can't go on.
    bool take_turn(Warp &warp, unsigned steps) {
        for (;;) {
            const BasicBlock &block = kernel.blocks[warp.active.block];
            for (; warp.next_step < block.steps.size(); steps--) {
                if (!steps) return true;
                perform(block.steps[warp.next_step++], warp);
            }
            const LaneMask taken = block.condition == NONE ? 0 : where_true(warp.registers[block.condition]);
            auto &groups = block.ends_in_barrier ? warp.at_barrier : warp.ready;
            join(groups, {block.taken, warp.active.lanes & taken});
            join(groups, {block.next, warp.active.lanes & ~taken});
            if (!enter_next_group(warp)) return false;
        }
    }

    // A barrier opens when every thread of the block that has not ended is at it.
    void stop(Warp &stopped) {
        ThreadBlock &block = *stopped.owner;
        if (stopped.at_barrier.empty()) block.running--;
        else block.at_barrier++;
        if (!block.running) return start_next_block(block);
        if (block.at_barrier < block.running) return;
        block.at_barrier = 0;
        for (Warp &warp : warps)
            if (warp.owner == &block && !warp.at_barrier.empty()) {
                std::swap(warp.ready, warp.at_barrier);
                enter_next_group(warp);
                runnable.push_back(&warp);
            }
    }

public:
    Executor(const Launch &launch, int axis)
        : launch(launch), kernel(*launch.kernel), accesses(launch, execution, blocks_so_far + 1), axis_of_lines(axis),
          lines(launch.blocks() / launch.grid[axis]), along_a_line(launch.grid[axis]) {
        for (unsigned place = 0; place < RESIDENT_BLOCKS && place < launch.blocks(); place++) {
            resident[place].place = place;
            resident[place].shared.resize(launch.shared_bytes);
            for (unsigned index = 0; index < launch.warps(); index++) warps.push_back(new_warp(resident[place], index));
        }
    }

    Execution run() {
        for (ThreadBlock &block : resident) start_next_block(block);
        while (!runnable.empty()) {
            const uint64_t choice = randomness()();
            std::swap(runnable[uint32_t(choice) % runnable.size()], runnable.back());
            Warp &warp = *runnable.back();
            if (!take_turn(warp, 1 + (choice >> 32) % LONGEST_TURN)) runnable.pop_back(), stop(warp);
        }
        return execution;
    }
};

// A card's arithmetic does not depend on the modes of the thread that waits for it.
struct DefaultFloatingPoint {
    fenv_t callers;
    DefaultFloatingPoint() { fegetenv(&callers), fesetenv(FE_DFL_ENV); }
    ~DefaultFloatingPoint() { fesetenv(&callers); }
};

}  // namespace

Execution execute(const Launch &launch, int axis) {
    DefaultFloatingPoint modes;
    return Executor(launch, axis).run();
}
