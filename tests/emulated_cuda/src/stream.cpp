#include "stream.h"

#include <chrono>
#include <thread>

namespace {

// The last part of a wait is spent spinning, since waking from a sleep takes about this long.
constexpr double WAKING_SECONDS = 2e-4;
double lost_to_emulation, began;

double host_time() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void run_up_to(const Point &point) {
    Stream &stream = *point.stream;
    while (!point.is_reached()) {
        const Stream::Task task = std::move(stream.tasks.front());
        stream.tasks.pop_front(), stream.done++;
        double start = std::max(stream.busy_until, task.queued_at);
        for (const Point &earlier : task.after) run_up_to(earlier), start = std::max(start, earlier.stream->busy_until);
        stream.busy_until = task.work(start);
    }
}

}  // namespace

bool Point::is_reached() const { return !stream || stream->done >= count; }

double card_time() { return host_time() - lost_to_emulation; }

double wait_began() { return began; }

void wait_for(const Point &point) {
    if (point.is_reached()) return;
    began = card_time();
    run_up_to(point);
    const double ends = std::max(began, point.stream->busy_until), left = ends - card_time();
    if (left < 0) lost_to_emulation -= left;
    if (left > WAKING_SECONDS) std::this_thread::sleep_for(std::chrono::duration<double>(left - WAKING_SECONDS));
    spin_for(ends - card_time());
}

void spin_for(double seconds) {
    if (seconds > 0)
        for (const double end = host_time() + seconds; host_time() < end;) continue;
}
