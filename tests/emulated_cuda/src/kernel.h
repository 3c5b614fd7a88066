// A kernel, decoded for execution. Each step works on all the lanes of a warp at once.
#pragma once
#include <array>
#include <cstdint>
#include <string>
#include <vector>

constexpr int WARP = 32;

// A register has 64 bits in every lane. Whoever reads it ignores the bits above its own type's.
struct alignas(64) Register {
    uint64_t lane[WARP];
};

// The first registers of every kernel. Its constants follow them.
enum Special { TID = 0, NTID = 3, CTAID = 6, NCTAID = 9, LANEID = 12, WARPID, SPECIALS };
constexpr int NONE = -1;

enum class Space : uint8_t { Generic, Global, Constant, Shared, Local, KernelParameter, CallParameter };
// Where shared and local memory appear among generic addresses.
constexpr uint64_t SHARED_WINDOW = 0x50ull << 56, LOCAL_WINDOW = 0x51ull << 56, WINDOW_BYTES = 1ull << 32;

using Operation = void (*)(uint64_t *result, const Register *registers, const int *sources);
using Combiner = uint64_t (*)(uint64_t old, uint64_t first, uint64_t second);

// One PTX instruction is one step, or a few.
struct Step {
    enum Kind : uint8_t { Compute, Load, Store, Atomic, Shuffle, Ballot, Trap } kind;
    enum Direction : uint8_t { Up, Down, Butterfly, Index } direction = Index;
    // As for fesetround.
    int rounding = 0;
    int guard = NONE;
    // Set when no other lane can need the result's old value, so that all lanes may be written.
    bool is_temporary = false;
    // For memory, the first source is the address.
    std::array<int, 4> results = {NONE, NONE, NONE, NONE};
    std::array<int, 5> sources = {NONE, NONE, NONE, NONE, NONE};
    Operation operation = nullptr;
    Combiner combine = nullptr;
    Space space = Space::Generic;
    uint8_t bytes = 0, elements = 1;
    bool is_signed = false;
    int64_t offset = 0;
};

struct BasicBlock {
    std::vector<Step> steps;
    // Lanes whose condition holds go to `taken`, and the others to `next`. NONE ends a thread.
    int condition = NONE, taken = NONE, next = NONE;
    bool ends_in_barrier = false;
    // Of PTX, for the counters.
    unsigned instructions = 0, multiply_adds = 0, special_functions = 0, global_loads = 0;
};

struct Kernel {
    std::string name;
    // A warp runs its earliest block first. The order makes lanes that have parted meet again as soon as they can.
    std::vector<BasicBlock> blocks;
    int register_count = 0;
    std::vector<std::pair<int, uint64_t>> constants;
    struct Parameter {
        size_t offset, bytes;
    };
    std::vector<Parameter> parameters;
    size_t parameter_bytes = 0, shared_bytes = 0, local_bytes = 0;
    unsigned most_threads = 0;
    // From ptxas.
    unsigned machine_registers = 0, spill_bytes = 0;
    // Never used twice in a process, unlike the kernel's address.
    uint64_t serial = 0;
};

// Sorts the blocks, and lets temporaries share registers.
void finish(Kernel &kernel);
