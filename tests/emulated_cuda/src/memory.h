// The card's memory. Its addresses are not valid on the host, so reading one there is a crash, as with a real card.
#pragma once
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <vector>

constexpr size_t SECTOR_BYTES = 32;
// How many blocks of a launch are under way at a time.
constexpr int RESIDENT_BLOCKS = 2;

struct Allocation {
    uint64_t address = 0;
    // Empty while an address range has no memory behind it.
    std::vector<char> bytes;
    // The context whose kernels may use it.
    const void *owner = nullptr;
    bool is_constant = false;
    // Of the contents. Whoever writes must reset it.
    std::optional<size_t> known_hash;
    // For the launch that touched it last: its number, and one past the last byte that it stored.
    uint64_t launch = 0;
    size_t stored_up_to = 0;
    // For each sector, the last block in each resident place that touched it.
    std::vector<uint32_t> visitors;

    size_t hash();
};

// Each allocation has a slot of the address space to itself, so that finding it is one shift.
namespace memory {

constexpr uint64_t FIRST_ADDRESS = 0x40ull << 56;
constexpr int SLOT_BITS = 38;
extern std::vector<std::unique_ptr<Allocation>> &slots;

inline Allocation *near(uint64_t address) {
    const uint64_t slot = (address - FIRST_ADDRESS) >> SLOT_BITS;
    return slot < slots.size() ? slots[slot].get() : nullptr;
}

// Null unless the whole range is within one allocation.
inline Allocation *holding(uint64_t address, size_t size) {
    Allocation *found = near(address);
    if (!found || size > found->bytes.size()) return nullptr;
    return address - found->address <= found->bytes.size() - size ? found : nullptr;
}

// The address is a multiple of `alignment`, and of nothing larger.
Allocation &reserve(const void *owner, size_t alignment);
Allocation &allocate(const void *owner, size_t size);
// Gives a reserved range its memory, which holds garbage.
void back(Allocation &allocation, size_t size);
void release(uint64_t address);
void release_all_of(const void *owner);
size_t bytes_in_use();
void fill_with_garbage(void *start, size_t size);

}  // namespace memory

// For garbage, and for the order of blocks and warps.
std::mt19937_64 &randomness();
