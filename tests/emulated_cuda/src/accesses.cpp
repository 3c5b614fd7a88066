#include <algorithm>
#include <bit>
#include <cstring>
#include <sstream>
#include <utility>

#include "status.h"
#include "warp.h"

namespace {

constexpr unsigned BANKS = 32, BANK_BYTES = 4;
uint64_t launches;

// The few distinct values of one request. They mostly come in rising order.
class Distinct {
    uint64_t values[4 * WARP], largest = 0;

public:
    unsigned count = 0;
    bool add(uint64_t value) {
        if (count && value <= largest &&
            (value == values[count - 1] || std::find(values, values + count, value) != values + count))
            return false;
        values[count++] = value, largest = std::max(largest, value);
        return true;
    }
};

template <class T> void transfer_as(const Step &step, Register *registers, char *const *places, LaneMask lanes) {
    for (int element = 0; element < step.elements; element++) {
        uint64_t *result = step.results[element] == NONE ? nullptr : registers[step.results[element]].lane;
        const uint64_t *value = step.kind == Step::Load ? nullptr : registers[step.sources[1 + element]].lane;
        const auto place = [=](int lane) -> T & { return reinterpret_cast<T *>(places[lane])[element]; };
        if (step.kind == Step::Load) {
            for_each_lane(lanes, [=](int lane) { result[lane] = place(lane); });
        } else if (step.kind == Step::Store) {
            for_each_lane(lanes, [=](int lane) { place(lane) = value[lane]; });
        } else {
            for_each_lane(lanes, [&](int lane) {
                const T old = place(lane);
                place(lane) = step.combine(old, value[lane], registers[step.sources[2]].lane[lane]);
                if (result) result[lane] = old;
            });
        }
    }
}

}  // namespace

Accesses::Accesses(const Launch &launch, Execution &execution, uint32_t first_serial)
    : launch(launch), execution(execution), number(++launches), first_serial(first_serial) {}

void Accesses::fault(int status, const char *what, const Step &step, uint64_t address) const {
    std::ostringstream reason;
    reason << launch.kernel->name << (step.kind == Step::Load ? " reads " : " writes ") << step.bytes * step.elements
           << " bytes " << what << ", at ";
    if (const Allocation *nearest = memory::near(address))
        reason << "offset " << int64_t(address - nearest->address) << " of an allocation of " << nearest->bytes.size()
               << " bytes";
    else reason << "address 0x" << std::hex << address;
    throw Error{status, reason.str()};
}

// One instruction of one warp, in one space.
struct Accesses::Request {
    const Step &step;
    Warp &warp;
    LaneMask lanes;
    size_t size = step.bytes * step.elements;
    // A lane that takes no part has the address of the first that does, so that loops need not leave it out.
    alignas(64) uint64_t addresses[WARP];
    uint64_t lowest = ~0ull, highest = 0, all_bits = 0;

    Request(const Step &step, Warp &warp, LaneMask lanes, int64_t offset) : step(step), warp(warp), lanes(lanes) {
        const uint64_t *given = warp.registers[step.sources[0]].lane, first = given[std::countr_zero(lanes)];
        uint64_t low = lowest, high = highest, bits = 0;
        for (uint64_t lane = 0; lane < WARP; lane++) {
            const uint64_t own = given[lane], address = (uint64_t(lanes) >> lane & 1 ? own : first) + offset;
            addresses[lane] = address, low = low < address ? low : address, high = high > address ? high : address,
            bits |= address;
        }
        lowest = low, highest = high, all_bits = bits;
    }
};

void Accesses::transfer(const Request &request, char *start, size_t bytes_between_lanes) {
    const Step &step = request.step;
    char *places[WARP];
    for (size_t lane = 0; lane < WARP; lane++)
        places[lane] = (char *)(uintptr_t(start) + request.addresses[lane] + lane * bytes_between_lanes);
    if (step.kind == Step::Atomic) {
        Distinct targets;
        for_each_lane(request.lanes,
                      [&](int lane) { execution.counters.contended_atomics += !targets.add(uintptr_t(places[lane])); });
    }
    const auto as_its_type = step.bytes == 8   ? transfer_as<uint64_t>
                             : step.bytes == 4 ? (step.is_signed ? transfer_as<int32_t> : transfer_as<uint32_t>)
                             : step.bytes == 2 ? (step.is_signed ? transfer_as<int16_t> : transfer_as<uint16_t>)
                                               : (step.is_signed ? transfer_as<int8_t> : transfer_as<uint8_t>);
    as_its_type(step, request.warp.registers.data(), places, request.lanes);
}

void Accesses::within(const Request &request, char *start, size_t bytes, size_t bytes_between_lanes, const char *what) {
    if (request.highest >= bytes || request.size > bytes - request.highest)
        fault(ILLEGAL_ADDRESS, what, request.step, request.highest);
    transfer(request, start, bytes_between_lanes);
}

void Accesses::global(const Request &request) {
    const Step &step = request.step;
    Allocation *allocation = memory::near(request.lowest);
    for (uint64_t address : {request.lowest, request.highest})
        if (!memory::holding(address, request.size) || allocation->owner != launch.context)
            fault(ILLEGAL_ADDRESS, "outside its context's memory", step, address);
    if (allocation->launch != number) {
        allocation->launch = number, allocation->stored_up_to = 0;
        allocation->visitors.resize(RESIDENT_BLOCKS * (allocation->bytes.size() / SECTOR_BYTES + 1));
        execution.touched.push_back(allocation);
    }
    if (step.kind != Step::Load) {
        allocation->stored_up_to =
            std::max(allocation->stored_up_to, request.highest + request.size - allocation->address);
        allocation->known_hash.reset();
    }
    transfer(request, (char *)(uintptr_t(allocation->bytes.data()) - allocation->address), 0);
    if (step.space == Space::Constant) return;

    Counters &counters = execution.counters;
    const ThreadBlock &block = *request.warp.owner;
    LaneMask in_a_new_sector = 1;
    for (uint64_t lane = 1; lane < WARP; lane++)
        in_a_new_sector |= uint64_t((request.addresses[lane] ^ request.addresses[lane - 1]) >= SECTOR_BYTES) << lane;
    Distinct sectors;
    for_each_lane(in_a_new_sector, [&](int lane) {
        const uint64_t sector = (request.addresses[lane] - allocation->address) / SECTOR_BYTES;
        uint32_t *visitors = &allocation->visitors[sector * RESIDENT_BLOCKS];
        if (!sectors.add(sector) || visitors[block.place] == block.serial) return;
        counters.sectors_by_block++;
        counters.distinct_sectors += *std::max_element(visitors, visitors + RESIDENT_BLOCKS) < first_serial;
        visitors[block.place] = block.serial;
    });
    counters.global_requests++;
    counters.global_sectors += sectors.count;
    counters.global_bytes += std::popcount(request.lanes) * request.size;
    if (step.kind == Step::Atomic) counters.global_atomics += std::popcount(request.lanes);
}

// A request is served 128 bytes at a time: a whole warp of words, half a warp of 64-bit values, or a quarter of 128-bit
// ones. Each of those takes as many turns as the bank that is asked for most distinct words.
void Accesses::shared(const Request &request) {
    std::vector<char> &bytes = request.warp.owner->shared;
    within(request, bytes.data(), bytes.size(), 0, "outside shared memory");
    if (request.highest / BANK_BYTES - request.lowest / BANK_BYTES < BANKS) {
        execution.counters.shared_requests++;
        return;
    }
    const unsigned together = WARP / std::max<size_t>(1, request.size / BANK_BYTES);
    for (unsigned first = 0; first < WARP; first += together) {
        const LaneMask served = request.lanes & LaneMask(((1ull << together) - 1) << first);
        if (!served) continue;
        uint64_t first_word[BANKS];
        unsigned turns[BANKS] = {}, most = 1;
        Distinct others;
        for_each_lane(served, [&](int lane) {
            const uint64_t word = request.addresses[lane] / BANK_BYTES, bank = word % BANKS;
            if (!turns[bank]) turns[bank] = 1, first_word[bank] = word;
            else if (word != first_word[bank] && others.add(word)) most = std::max(most, ++turns[bank]);
        });
        execution.counters.shared_requests++;
        execution.counters.bank_conflicts += most - 1;
    }
}

void Accesses::in_space(Space space, const Step &step, Warp &warp, LaneMask lanes, int64_t offset) {
    if (!lanes) return;
    const Request request(step, warp, lanes, offset);
    const auto is_misaligned = [&](uint64_t address) { return address & (request.size - 1); };
    if (is_misaligned(request.all_bits))
        fault(MISALIGNED_ADDRESS, "that are not aligned", step,
              *std::ranges::find_if(request.addresses, is_misaligned));
    switch (space) {
    case Space::Shared: return shared(request);
    case Space::KernelParameter:
        return within(request, const_cast<char *>(launch.parameters.data()), launch.parameters.size(), 0,
                      "outside its parameters");
    case Space::Local:
        execution.counters.local_requests += (request.size + BANK_BYTES - 1) / BANK_BYTES;
        [[fallthrough]];
    case Space::CallParameter:
        return within(request, warp.local.data(), launch.kernel->local_bytes, warp.local.size() / WARP,
                      "outside local memory");
    default:
        if (memory::near(request.lowest) == memory::near(request.highest)) return global(request);
        const LaneMask first = lanes & lanes_where([&](size_t lane) {
                                   return memory::near(request.addresses[lane]) == memory::near(request.lowest);
                               });
        for (LaneMask some : {first, lanes & ~first}) in_space(space, step, warp, some, offset);
    }
}

void Accesses::perform(const Step &step, Warp &warp, LaneMask lanes) {
    if (step.space != Space::Generic) return in_space(step.space, step, warp, lanes, step.offset);
    const uint64_t *given = warp.registers[step.sources[0]].lane;
    const auto in_window = [&](uint64_t start) {
        return lanes & lanes_where([&](size_t lane) { return given[lane] + step.offset - start < WINDOW_BYTES; });
    };
    const LaneMask in_shared = in_window(SHARED_WINDOW), in_local = in_window(LOCAL_WINDOW);
    in_space(Space::Shared, step, warp, in_shared, step.offset - SHARED_WINDOW);
    in_space(Space::Local, step, warp, in_local, step.offset - LOCAL_WINDOW);
    in_space(Space::Global, step, warp, lanes & ~in_shared & ~in_local, step.offset);
}
