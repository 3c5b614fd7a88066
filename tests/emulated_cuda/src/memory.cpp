#include "memory.h"

#include <cstring>
#include <string_view>

#include "settings.h"

size_t Allocation::hash() {
    if (!known_hash) known_hash = std::hash<std::string_view>{}({bytes.data(), bytes.size()});
    return *known_hash;
}

std::mt19937_64 &randomness() {
    static std::mt19937_64 generator(settings().seed ? settings().seed : std::random_device{}());
    return generator;
}

namespace memory {

// Never destroyed, since Halide's runtime frees memory while the process exits.
std::vector<std::unique_ptr<Allocation>> &slots = *new std::vector<std::unique_ptr<Allocation>>;

Allocation &reserve(const void *owner, size_t alignment) {
    // Addresses are not used again until there are many, so that one that was freed stays invalid.
    size_t slot = slots.size() < 1 << 16 ? slots.size() : 0;
    while (slot < slots.size() && slots[slot]) slot++;
    if (slot == slots.size()) slots.emplace_back();
    slots[slot] = std::make_unique<Allocation>();
    slots[slot]->address = FIRST_ADDRESS + (slot << SLOT_BITS) + (1ull << (SLOT_BITS - 1)) + alignment;
    slots[slot]->owner = owner;
    return *slots[slot];
}

Allocation &allocate(const void *owner, size_t size) {
    Allocation &made = reserve(owner, 256);
    back(made, size);
    return made;
}

void back(Allocation &allocation, size_t size) {
    allocation.bytes = std::vector<char>(size);
    allocation.known_hash.reset(), allocation.visitors.clear();
    fill_with_garbage(allocation.bytes.data(), size);
}

void release(uint64_t address) { slots[(address - FIRST_ADDRESS) >> SLOT_BITS].reset(); }

void release_all_of(const void *owner) {
    for (auto &slot : slots)
        if (slot && slot->owner == owner) slot.reset();
}

size_t bytes_in_use() {
    size_t sum = 0;
    for (auto &slot : slots) sum += slot ? slot->bytes.size() : 0;
    return sum;
}

void fill_with_garbage(void *start, size_t size) {
    uint64_t word = randomness()();
    for (size_t at = 0; at < size; at += sizeof word, word += 0x9e3779b97f4a7c15) {
        if (size - at >= sizeof word) memcpy((char *)start + at, &word, sizeof word);
        else memcpy((char *)start + at, &word, size - at);
    }
}

}  // namespace memory
