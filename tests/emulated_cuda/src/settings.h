// The EMULATED_CUDA_* variables, which ../README.md describes. They are read once.
#pragma once
#include <cstdlib>
#include <string>

struct Settings {
    static const char *text(const char *name) {
        const char *value = getenv((std::string("EMULATED_CUDA_") + name).c_str());
        return value && *value ? value : nullptr;
    }
    static size_t number(const char *name) { return text(name) ? strtoull(text(name), nullptr, 10) : 0; }

    const char *cards = text("CARDS") ? text("CARDS") : "H100";
    const char *counters = text("COUNTERS"), *log = text("LOG"), *ptxas = text("PTXAS"), *fault = text("FAULT");
    size_t seed = number("SEED");
    size_t memory_kb = number("MEMORY_KB"), contexts = number("CONTEXTS"), others = number("OTHERS");
    size_t kernel_us = number("KERNEL_US"), launch_us = number("LAUNCH_US"), record_us = number("RECORD_US");
    size_t throttled = number("THROTTLED"), overrun = number("OVERRUN");
    bool corrupts = text("CORRUPT"), is_capped = text("CAPPED"), lacks_sensors = text("NO_SENSORS");
    bool has_stray_events = text("STRAY_EVENTS"), is_in_container = text("CONTAINER");
};

inline const Settings &settings() {
    static const Settings values;
    return values;
}
