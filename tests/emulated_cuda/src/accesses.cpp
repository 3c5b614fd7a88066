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
        if (count && value <= largest && (value == values[count - 1] || std::find(values, values + count, value) != values + count))
            return false;
        values[count++] = value, largest = std::max(largest, value);
        return true;
    }
};

template <class T> void transfer(const Step &step, Register *registers, char *const *places, LaneMask lanes) {
    const auto source = [&](int index, int lane) { return registers[step.sources[index]].lane[lane]; };
    for (int element = 0; element < step.elements; element++) {
        const int into = step.results[element];
        const auto place = [&](int lane) -> T & { return reinterpret_cast<T *>(places[lane])[element]; };
        if (step.kind == Step::Load) {
            for_each_lane(lanes, [&](int lane) { registers[into].lane[lane] = place(lane); });
        } else if (step.kind == Step::Store) {
            for_each_lane(lanes, [&](int lane) { place(lane) = source(1 + element, lane); });
        } else {
            for_each_lane(lanes, [&](int lane) {
                const T old = std::exchange(place(lane), step.combine(place(lane), source(1, lane), source(2, lane)));
                if (into != NONE) registers[into].lane[lane] = old;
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
        reason << "offset " << int64_t(address - nearest->address) << " of an allocation of " << nearest->bytes.size() << " bytes";
    else reason << "address 0x" << std::hex << address;
    throw Error{status, reason.str()};
}

inline char *Accesses::global(const Step &step, const Warp &warp, uint64_t address) {
    const size_t size = step.bytes * step.elements;
    Allocation *allocation = memory::holding(address, size);
    if (!allocation || allocation->owner != launch.context) fault(ILLEGAL_ADDRESS, "outside its context's memory", step, address);
    const size_t offset = address - allocation->address;
    if (allocation->launch != number) {
        allocation->launch = number, allocation->stored_up_to = 0;
        allocation->visitors.resize(RESIDENT_BLOCKS * (allocation->bytes.size() / SECTOR_BYTES + 1));
        execution.touched.push_back(allocation);
    }
    if (step.kind != Step::Load) allocation->stored_up_to = std::max(allocation->stored_up_to, offset + size), allocation->known_hash.reset();
    uint32_t *visitors = &allocation->visitors[offset / SECTOR_BYTES * RESIDENT_BLOCKS];
    if (visitors[warp.owner->place] != warp.owner->serial) {
        execution.counters.sectors_by_block++;
        execution.counters.distinct_sectors += *std::max_element(visitors, visitors + RESIDENT_BLOCKS) < first_serial;
        visitors[warp.owner->place] = warp.owner->serial;
    }
    return &allocation->bytes[offset];
}

void Accesses::count_global(const Step &step, const uint64_t *addresses, LaneMask lanes) {
    Counters &counters = execution.counters;
    Distinct sectors;
    for_each_lane(lanes, [&](int lane) { sectors.add(addresses[lane] / SECTOR_BYTES); });
    counters.global_requests++;
    counters.global_sectors += sectors.count;
    counters.global_bytes += std::popcount(lanes) * step.bytes * step.elements;
    if (step.kind == Step::Atomic) counters.global_atomics += std::popcount(lanes);
}

// A request is served 128 bytes at a time: a whole warp of words, half a warp of 64-bit values, or a quarter of 128-bit
// ones. Each of those takes as many turns as the bank that is asked for most distinct words.
void Accesses::count_shared(const Step &step, const uint64_t *addresses, LaneMask lanes) {
    const unsigned together = WARP / std::max(1u, step.bytes * step.elements / BANK_BYTES);
    for (unsigned first = 0; first < WARP; first += together) {
        const LaneMask served = lanes & LaneMask(((1ull << together) - 1) << first);
        if (!served) continue;
        uint64_t first_word[BANKS];
        uint8_t turns[BANKS] = {}, most = 1;
        Distinct others;
        for_each_lane(served, [&](int lane) {
            const uint64_t word = addresses[lane] / BANK_BYTES, bank = word % BANKS;
            if (!turns[bank]) turns[bank] = 1, first_word[bank] = word;
            else if (word != first_word[bank] && others.add(word)) most = std::max(most, ++turns[bank]);
        });
        execution.counters.shared_requests++;
        execution.counters.bank_conflicts += most - 1;
    }
}

void Accesses::perform(const Step &step, Warp &warp, LaneMask lanes) {
    const size_t size = step.bytes * step.elements, local_bytes = warp.local.size() / WARP;
    const uint64_t *given = warp.registers[step.sources[0]].lane;
    uint64_t addresses[WARP];
    char *places[WARP];
    LaneMask in_global = 0, in_shared = 0, in_local = 0;
    for_each_lane(lanes, [&](int lane) {
        uint64_t address = given[lane] + step.offset;
        Space space = step.space;
        if (space == Space::Generic && address - SHARED_WINDOW < WINDOW_BYTES) space = Space::Shared, address -= SHARED_WINDOW;
        if (space == Space::Generic && address - LOCAL_WINDOW < WINDOW_BYTES) space = Space::Local, address -= LOCAL_WINDOW;
        if (address & (size - 1)) fault(MISALIGNED_ADDRESS, "that are not aligned", step, address);
        const auto within = [&](const char *start, size_t bytes, const char *what) {
            if (address >= bytes || size > bytes - address) fault(ILLEGAL_ADDRESS, what, step, address);
            return const_cast<char *>(start) + address;
        };
        addresses[lane] = address;
        switch (space) {
        case Space::Generic:
        case Space::Global: in_global |= 1u << lane; [[fallthrough]];
        case Space::Constant: places[lane] = global(step, warp, address); break;
        case Space::Shared:
            in_shared |= 1u << lane;
            places[lane] = within(warp.owner->shared.data(), warp.owner->shared.size(), "outside shared memory");
            break;
        case Space::Local: in_local |= 1u << lane; [[fallthrough]];
        case Space::CallParameter:
            places[lane] = within(warp.local.data() + lane * local_bytes, launch.kernel->local_bytes, "outside local memory");
            break;
        case Space::KernelParameter:
            places[lane] = within(launch.parameters.data(), launch.parameters.size(), "outside its parameters");
        }
    });
    if (in_global) count_global(step, addresses, in_global);
    if (in_shared) count_shared(step, addresses, in_shared);
    if (in_local) execution.counters.local_requests += (size + BANK_BYTES - 1) / BANK_BYTES;
    if (step.kind == Step::Atomic) {
        Distinct targets;
        for_each_lane(lanes, [&](int lane) { execution.counters.contended_atomics += !targets.add(uintptr_t(places[lane])); });
    }
    const auto as = step.bytes == 8   ? transfer<uint64_t>
                    : step.bytes == 4 ? (step.is_signed ? transfer<int32_t> : transfer<uint32_t>)
                    : step.bytes == 2 ? (step.is_signed ? transfer<int16_t> : transfer<uint16_t>)
                                      : (step.is_signed ? transfer<int8_t> : transfer<uint8_t>);
    as(step, warp.registers.data(), places, lanes);
}
