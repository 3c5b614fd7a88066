// NVML's queries. It has no call that changes a setting, so trying one would fail.
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "api.h"

namespace {

enum { NVML_SUCCESS, NVML_NOT_SUPPORTED = 3, NVML_INSUFFICIENT_SIZE = 7 };
enum { SM_CLOCK = 1 };
enum { POWER_CAP = 0x4, THERMAL_SLOWDOWN = 0x20 };
// In a container, NVML gives the host's ids for processes.
constexpr int HOSTS_ID_OFFSET = 5000000;

struct Process {
    unsigned id;
    uint64_t memory, instance_ids;
};

int sensor(unsigned *into, unsigned value) {
    return settings().lacks_sensors ? NVML_NOT_SUPPORTED : (*into = value, NVML_SUCCESS);
}

}  // namespace

// A device's handle is one more than its index.
API nvmlInitWithFlags() { return NVML_SUCCESS; }
API nvmlInit_v2() { return NVML_SUCCESS; }
API nvmlShutdown() { return NVML_SUCCESS; }
API nvmlSystemGetDriverVersion(char *version, unsigned size) { return snprintf(version, size, "550.0"), NVML_SUCCESS; }
// Only Ray asks, to label its node.
API nvmlDeviceGetCount_v2(unsigned *count) { return *count = 0, NVML_SUCCESS; }
API nvmlDeviceGetHandleByPciBusId_v2(const char *id, intptr_t *device) {
    return *device = 1 + strtol(strchr(id, ':') + 1, nullptr, 16), NVML_SUCCESS;
}
API nvmlDeviceGetHandleByUUID(const char *id, intptr_t *device) {
    return *device = 1 + strtol(strrchr(id, '-') + 1, nullptr, 16), NVML_SUCCESS;
}
API nvmlDeviceGetClockInfo(intptr_t, int clock, unsigned *mhz) {
    return sensor(mhz, clock != SM_CLOCK ? 2619 : is_throttled() ? 900 : 1980);
}
API nvmlDeviceGetTemperature(intptr_t device, int, unsigned *degrees) { return sensor(degrees, 59 + device); }
API nvmlDeviceGetPowerUsage(intptr_t, unsigned *milliwatts) { return sensor(milliwatts, 215500); }

// Only by its older name, as before driver 535.
API nvmlDeviceGetCurrentClocksThrottleReasons(intptr_t, uint64_t *reasons) {
    *reasons = is_throttled() ? THERMAL_SLOWDOWN : settings().is_capped ? POWER_CAP : 0;
    return settings().lacks_sensors ? NVML_NOT_SUPPORTED : NVML_SUCCESS;
}

API nvmlDeviceGetComputeRunningProcesses_v3(intptr_t device, unsigned *count, Process *into) {
    if (settings().lacks_sensors) return NVML_NOT_SUPPORTED;
    std::vector<int> ids = users_of(device - 1);
    std::erase_if(ids, [](int id) { return id == getpid() || kill(id, 0); });
    if (has_context_on(device - 1)) ids.push_back(getpid());
    ids.insert(ids.end(), settings().others, 1);
    if (std::exchange(*count, ids.size()) < ids.size()) return NVML_INSUFFICIENT_SIZE;
    for (int id : ids) *into++ = {unsigned(id + HOSTS_ID_OFFSET * settings().is_in_container)};
    return NVML_SUCCESS;
}
