// The driver API: what a device is.
#include <cstring>

#include "api.h"

const Card &card_at(int ordinal) {
    require(size_t(ordinal) < visible_cards().size(), INVALID_DEVICE);
    return installed_cards()[visible_cards()[ordinal]];
}

size_t memory_of(const Card &card) {
    return settings().memory_kb ? settings().memory_kb << 10 : size_t(card.gibibytes) << 30;
}

API cuDeviceGetCount(int *count) {
    return initialized([&] { *count = visible_cards().size(); });
}
API cuDeviceGet(int *device, int ordinal) {
    return initialized([&] { card_at(ordinal), *device = ordinal; });
}
API cuDeviceGetName(char *name, int size, int device) {
    return initialized([&] { snprintf(name, size, "%s", card_at(device).name); });
}
API cuDeviceTotalMem_v2(size_t *bytes, int device) {
    return initialized([&] { *bytes = memory_of(card_at(device)); });
}

API cuDeviceGetPCIBusId(char *id, int size, int device) {
    return initialized([&] { card_at(device), snprintf(id, size, "0000:%02X:00.0", visible_cards()[device]); });
}

API cuDeviceGetUuid_v2(char *id, int device) {
    return initialized([&] { card_at(device), memset(id, 0, 16), id[15] = visible_cards()[device]; });
}

API cuDeviceGetAttribute(int *value, int attribute, int device) {
    return initialized([&] {
        const Card &card = card_at(device);
        std::map<int, size_t> values = {
            {1 /* MAX_THREADS_PER_BLOCK */, MOST_THREADS},
            {2 /* MAX_BLOCK_DIM_X */, MOST_THREADS},
            {3 /* MAX_BLOCK_DIM_Y */, MOST_THREADS},
            {4 /* MAX_BLOCK_DIM_Z */, MOST_THREADS_IN_Z},
            {5 /* MAX_GRID_DIM_X */, MOST_BLOCKS_IN_X},
            {6 /* MAX_GRID_DIM_Y */, MOST_BLOCKS_IN_Y_OR_Z},
            {7 /* MAX_GRID_DIM_Z */, MOST_BLOCKS_IN_Y_OR_Z},
            {8 /* MAX_SHARED_MEMORY_PER_BLOCK */, MOST_SHARED_BYTES},
            {9 /* TOTAL_CONSTANT_MEMORY */, 65536},
            {10 /* WARP_SIZE */, WARP},
            {12 /* MAX_REGISTERS_PER_BLOCK */, 65536},
            {13 /* CLOCK_RATE */, 1980000},
            {16 /* MULTIPROCESSOR_COUNT */, card.sms},
            {20 /* COMPUTE_MODE */, settings().contexts == 1 ? 3 /* exclusive process */ : 0},
            {38 /* L2_CACHE_SIZE */, card.l2_bytes},
            {39 /* MAX_THREADS_PER_MULTIPROCESSOR */, card.threads_per_sm},
            {75 /* COMPUTE_CAPABILITY_MAJOR */, card.capability / 10},
            {76 /* COMPUTE_CAPABILITY_MINOR */, card.capability % 10},
            {81 /* MAX_SHARED_MEMORY_PER_MULTIPROCESSOR */, card.shared_per_sm},
            {82 /* MAX_REGISTERS_PER_MULTIPROCESSOR */, 65536},
        };
        // The oldest card stands for a driver from before these.
        if (card.capability >= 50) {
            values[102 /* VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED */] = 1;
            values[106 /* MAX_BLOCKS_PER_MULTIPROCESSOR */] = card.blocks_per_sm;
        }
        require(values.contains(attribute));
        *value = values[attribute];
    });
}
