#include "injection.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <set>

#include "settings.h"
#include "status.h"

namespace {
constexpr size_t LAUNCHES_BEFORE_THROTTLING = 10;
// About what a real driver takes, so that processes which start together do overlap.
constexpr int MICROSECONDS_TO_MAKE_A_CONTEXT = 200000;
size_t launches;
}  // namespace

void note(const char *call, int card, int stream) {
    if (settings().fault) {
        char failing[64] = "";
        int status = 0, on = card;
        size_t after = 0;
        sscanf(settings().fault, "%63s %d %d %zu", failing, &status, &on, &after);
        if (!strcmp(failing, call) && on == card && users_of(card).size() >= after) throw Error{status};
    }
    if (FILE *log = settings().log ? fopen(settings().log, "a") : nullptr) {
        fprintf(log, "%d %d %s %d\n", getpid(), card, call, stream);
        fclose(log);
    }
}

std::vector<int> users_of(int card) {
    std::set<int> users;
    std::ifstream log(settings().log ? settings().log : "");
    std::string call;
    for (int process, on, stream; log >> process >> on >> call >> stream;)
        if (on == card && call == "context") users.insert(process);
    return {users.begin(), users.end()};
}

void take_a_place_on(int card) {
    static bool has_one;
    if (!settings().contexts || has_one) return;
    if (!settings().log)
        throw Error{INVALID_VALUE, "EMULATED_CUDA_CONTEXTS needs EMULATED_CUDA_LOG, to keep its locks beside"};
    for (size_t place = 0; place < settings().contexts && !has_one; place++) {
        const std::string path = settings().log + ("." + std::to_string(card)) + "." + std::to_string(place);
        has_one = !flock(open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB);
    }
    usleep(MICROSECONDS_TO_MAKE_A_CONTEXT);
    if (!has_one) note("refusal", card), throw Error{DEVICE_UNAVAILABLE};
}

void count_launch() { launches++; }

bool is_throttled() {
    return launches >= LAUNCHES_BEFORE_THROTTLING && launches < LAUNCHES_BEFORE_THROTTLING + settings().throttled;
}
