// Streams are lazy: queued work is done only when something waits for it, so a missing wait always gives stale data.
//
// Their times are on the card's clock. That is the host's, less what emulating took beyond the modelled time.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

struct Stream;

// The moment when a stream has done its first `count` tasks.
struct Point {
    std::shared_ptr<Stream> stream;
    size_t count = 0;
    bool is_reached() const;
};

struct Stream : std::enable_shared_from_this<Stream> {
    // Is given the time when it starts, and returns the time when it ends.
    using Work = std::function<double(double)>;
    struct Task {
        Work work;
        double queued_at;
        std::vector<Point> after;
    };
    // For the log. The default stream is 0.
    int number = 0;
    // Whether it and the default stream wait for each other.
    bool is_blocking = true;
    std::deque<Task> tasks;
    // While it is capturing a graph: what would have been queued.
    std::shared_ptr<std::vector<Work>> captured;
    size_t done = 0;
    double busy_until = 0;

    Point end() { return {shared_from_this(), done + tasks.size()}; }
};

double card_time();
// When the wait that is under way began.
double wait_began();
// Returns no sooner than the model says. A kernel's fault is thrown.
void wait_for(const Point &point);
// Keeps the host busy, as a slow driver would.
void spin_for(double seconds);
