// The driver API: allocating and copying.
#include <cstring>

#include "api.h"

namespace {

// Round figures for PCIe 5, and for filling or copying within the card.
constexpr double BUS_BYTES_PER_SECOND = 50e9, CARD_BYTES_PER_SECOND = 1.5e12;
constexpr size_t GRANULE = 2 << 20;
// The log tells a pipeline's buffers from smaller allocations by this.
constexpr size_t LITTLE_BYTES = 1000;
// Page-locked host memory, by where each block ends.
std::map<const char *, const char *> &pinned = *new std::map<const char *, const char *>;

bool is_pinned(const void *host) {
    const auto found = pinned.upper_bound((const char *)host);
    return found != pinned.end() && found->second <= host;
}

// Found anew when the work is done, since the memory may be gone by then.
char *bytes_at(uint64_t address, size_t size, bool will_write = false) {
    Allocation *allocation = memory::holding(address, size);
    require(allocation && allocation->owner);
    if (will_write) allocation->known_hash.reset();
    return allocation->bytes.data() + (address - allocation->address);
}

void require_room(const Context &context, size_t size) {
    require(size), require(size <= memory_of(context.card()) - memory::bytes_in_use(), OUT_OF_MEMORY);
}

void transfer(Context &context, const char *call, Stream *handle, bool waits, double seconds,
              std::function<void()> action) {
    Stream &stream = context.stream(handle);
    context.note(call, stream.number);
    context.enqueue(stream, [=](double start) { return action(), start + seconds; });
    if (waits) context.wait_for(stream.end());
}

int upload(uint64_t to, const char *from, size_t size, Stream *stream, bool waits) {
    return in_context([&](Context &context) {
        if (!size) return;
        bytes_at(to, size);
        // Pageable memory is staged before the call returns. Pinned memory is read when the copy's turn comes.
        const auto staged = waits || is_pinned(from) ? nullptr : std::make_shared<std::string>(from, size);
        transfer(context, "upload", stream, waits, size / BUS_BYTES_PER_SECOND,
                 [=] { memcpy(bytes_at(to, size, true), staged ? staged->data() : from, size); });
    });
}

// NVIDIA says only that an asynchronous copy to pageable memory "might be synchronous". Here it never is.
int download(void *to, uint64_t from, size_t size, Stream *stream, bool waits) {
    return in_context([&](Context &context) {
        if (!size) return;
        bytes_at(from, size);
        transfer(context, "download", stream, waits, size / BUS_BYTES_PER_SECOND,
                 [=] { memcpy(to, bytes_at(from, size), size); });
    });
}

template <class T> int fill(uint64_t address, T value, size_t count, Stream *stream) {
    return in_context([&](Context &context) {
        const size_t size = count * sizeof value;
        if (!size) return;
        require(address % sizeof value == 0), bytes_at(address, size);
        transfer(context, "fill", stream, false, size / CARD_BYTES_PER_SECOND, [=, &context] {
            std::fill_n((T *)bytes_at(address, size, true), count, value);
            context.was_flushed |= size >= context.card().l2_bytes;
        });
    });
}

}  // namespace

API cuMemAlloc_v2(uint64_t *address, size_t size) {
    return in_context([&](Context &context) {
        require_room(context, size), context.require_no_capture();
        context.note(size > LITTLE_BYTES ? "allocate" : "allocate_little");
        *address = memory::allocate(&context, size).address;
    });
}

API cuMemFree_v2(uint64_t address) {
    return in_context([&](Context &context) {
        require(memory::near(address) && memory::near(address)->address == address);
        context.note("free"), context.wait_for_all();
        memory::release(address);
    });
}

API cuMemGetInfo_v2(size_t *free, size_t *total) {
    return in_context(
        [&](Context &context) { *total = memory_of(context.card()), *free = *total - memory::bytes_in_use(); });
}

API cuMemHostAlloc(char **host, size_t size, unsigned) {
    return in_context([&](Context &) { *host = new char[size], pinned[*host + size] = *host; });
}
API cuMemAllocHost_v2(char **host, size_t size) { return cuMemHostAlloc(host, size, 0); }
API cuMemFreeHost(char *host) {
    return in_context([&](Context &context) {
        require(is_pinned(host)), context.wait_for_all();
        pinned.erase(pinned.upper_bound(host));
        delete[] host;
    });
}

API cuMemcpyHtoD_v2(uint64_t to, const char *from, size_t size) { return upload(to, from, size, nullptr, true); }
API cuMemcpyHtoDAsync_v2(uint64_t to, const char *from, size_t size, Stream *stream) {
    return upload(to, from, size, stream, false);
}
API cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) { return download(to, from, size, nullptr, true); }
API cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, Stream *stream) {
    return download(to, from, size, stream, false);
}

API cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t size, Stream *stream) {
    return in_context([&](Context &context) {
        if (!size) return;
        bytes_at(to, size), bytes_at(from, size);
        transfer(context, "copy", stream, false, size / CARD_BYTES_PER_SECOND,
                 [=] { memmove(bytes_at(to, size, true), bytes_at(from, size), size); });
    });
}
API cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t size) { return cuMemcpyDtoDAsync_v2(to, from, size, nullptr); }

API cuMemsetD8Async(uint64_t address, uint8_t value, size_t count, Stream *stream) {
    return fill(address, value, count, stream);
}
API cuMemsetD32Async(uint64_t address, uint32_t value, size_t count, Stream *stream) {
    return fill(address, value, count, stream);
}
API cuMemsetD8_v2(uint64_t address, uint8_t value, size_t count) { return fill(address, value, count, nullptr); }
API cuMemsetD32_v2(uint64_t address, uint32_t value, size_t count) { return fill(address, value, count, nullptr); }

// Halide's runtime must find these, and never calls them.
API cuMemcpy3D_v2() {
    return initialized([] { unsupported("cuMemcpy3D"); });
}
API cuPointerGetAttribute() {
    return initialized([] { unsupported("cuPointerGetAttribute"); });
}

// Virtual memory, with one mapping in each reserved range. A handle to physical memory is its size.
API cuMemGetAllocationGranularity(size_t *granule, const void *, int) {
    return initialized([&] { *granule = GRANULE; });
}

API cuMemAddressReserve(uint64_t *address, size_t size, size_t, uint64_t, uint64_t) {
    return initialized(
        [&] { require(size && size % GRANULE == 0), *address = memory::reserve(nullptr, GRANULE).address; });
}

API cuMemCreate(uint64_t *handle, size_t size, const void *, uint64_t) {
    return in_context(
        [&](Context &context) { require(size % GRANULE == 0), require_room(context, size), *handle = size; });
}

API cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t) {
    return initialized([&] {
        Allocation *range = memory::near(address);
        require(range && address % GRANULE == 0 && !offset && size == handle);
        if (!range->bytes.empty()) unsupported("a second mapping in one range");
        range->address = address, memory::back(*range, size);
    });
}

API cuMemSetAccess(uint64_t address, size_t size, const void *, size_t) {
    return in_context(
        [&](Context &context) { require(memory::holding(address, size)), memory::near(address)->owner = &context; });
}

API cuMemUnmap(uint64_t address, size_t size) {
    return initialized([&] { require(memory::holding(address, size)), memory::back(*memory::near(address), 0); });
}

API cuMemRelease(uint64_t handle) {
    return initialized([&] { require(handle); });
}

API cuMemAddressFree(uint64_t address, size_t) {
    return initialized(
        [&] { require(memory::near(address) && memory::near(address)->bytes.empty()), memory::release(address); });
}
