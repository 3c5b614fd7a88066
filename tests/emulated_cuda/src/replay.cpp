// A race calls one pipeline thousands of times on the same data. So a launch that finds its memory as an earlier one
// did gets that one's result. First it must have given the result in several orders, and its kernel must never have
// given two results from one start.
#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "launch.h"
#include "settings.h"
#include "status.h"

namespace {

constexpr size_t MOST_SAVED_BYTES = 1 << 29, MOST_RESULTS = 1 << 16;
// A short launch gives a race few chances to show, and costs little to repeat.
constexpr size_t SHORT_LAUNCH_INSTRUCTIONS = 1 << 16, REPEATS_OF_SHORT = 16, REPEATS_OF_LONG = 2;

struct Result {
    Counters counters;
    std::vector<size_t> hashes;
};

struct History {
    // Both are keyed by the launch and its buffers' contents: before it, and after it.
    std::map<std::string, Result> results;
    std::map<std::string, size_t> times_given;
    // What each start first led to.
    std::map<std::string, std::vector<size_t>> outcomes;
    std::map<size_t, std::vector<char>> contents;
    size_t saved_bytes = 0;
};

std::vector<Allocation *> buffers_of(const Launch &launch) {
    std::vector<Allocation *> buffers;
    for (auto [offset, bytes] : launch.kernel->parameters) {
        uint64_t address = 0;
        if (bytes == sizeof address) memcpy(&address, &launch.parameters[offset], bytes);
        if (Allocation *buffer = memory::near(address)) buffers.push_back(buffer);
    }
    return buffers;
}

std::vector<size_t> hashes_of(const std::vector<Allocation *> &buffers) {
    std::vector<size_t> hashes;
    for (Allocation *buffer : buffers) hashes.push_back(buffer->hash());
    return hashes;
}

std::string key_of(const Launch &launch, std::vector<size_t> words) {
    words.insert(words.end(), launch.grid.begin(), launch.grid.end());
    words.insert(words.end(), launch.block.begin(), launch.block.end());
    words.insert(words.end(), {launch.shared_bytes, launch.kernel->serial});
    return std::string((const char *)words.data(), words.size() * sizeof(size_t)) + launch.parameters;
}

void inject_faults(const Execution &execution) {
    for (Allocation *buffer : execution.touched) {
        if (!buffer->stored_up_to) continue;
        if (settings().corrupts) buffer->bytes[buffer->stored_up_to - 1] ^= 0x40;
        if (buffer->stored_up_to + settings().overrun > buffer->bytes.size()) throw Error{ILLEGAL_ADDRESS};
        memset(buffer->bytes.data() + buffer->stored_up_to, 0, settings().overrun);
    }
}

}  // namespace

Counters execute_or_replay(const Launch &launch) {
    static History &history = *new History;
    static auto &racy = *new std::set<size_t>;
    static auto &executions = *new std::map<size_t, size_t>;
    const size_t kernel = launch.kernel->serial;
    const auto buffers = buffers_of(launch);
    const auto before = hashes_of(buffers);
    const std::string key = key_of(launch, before);
    if (const auto found = history.results.find(key); found != history.results.end() && !racy.contains(kernel)) {
        for (size_t i = 0; i < buffers.size(); i++)
            if (const size_t hash = found->second.hashes[i]; hash != before[i])
                buffers[i]->bytes = history.contents.at(hash), buffers[i]->known_hash = hash;
        return found->second.counters;
    }

    std::vector<int> axes;
    for (int axis : {2, 1, 0})
        if (launch.grid[axis] > 1 || (!axis && axes.empty())) axes.push_back(axis);
    const Execution execution = execute(launch, axes[executions[kernel]++ % axes.size()]);
    inject_faults(execution);
    const auto is_known = [&](Allocation *used) { return used->is_constant || std::ranges::count(buffers, used); };
    if (history.saved_bytes > MOST_SAVED_BYTES || history.outcomes.size() > MOST_RESULTS) history = {};
    const auto after = hashes_of(buffers);
    if (!std::ranges::all_of(execution.touched, is_known)) return execution.counters;
    // Atomics on floats give other last bits in another order, and are no race.
    const bool has_differed = history.outcomes.try_emplace(key, after).first->second != after;
    if (has_differed && !execution.counters.global_atomics) racy.insert(kernel);
    const bool is_short = execution.counters.instructions < SHORT_LAUNCH_INSTRUCTIONS;
    if (++history.times_given[key_of(launch, after)] >= (is_short ? REPEATS_OF_SHORT : REPEATS_OF_LONG)) {
        history.results[key] = {execution.counters, after};
        for (size_t i = 0; i < buffers.size(); i++)
            if (after[i] != before[i] && history.contents.try_emplace(after[i], buffers[i]->bytes).second)
                history.saved_bytes += buffers[i]->bytes.size();
    }
    return execution.counters;
}
