// What the driver's entry points share.
#pragma once
#include <map>
#include <set>
#include <utility>

#include "injection.h"
#include "launch.h"
#include "settings.h"
#include "status.h"
#include "stream.h"

#define API extern "C" __attribute__((visibility("default"))) int

struct Module {
    std::map<std::string, std::shared_ptr<const Kernel>> kernels;
    std::vector<uint64_t> variables;
};

struct Event {
    bool is_timed;
    Point recorded = {};
    std::shared_ptr<double> time = {};
};

// Objects by their handles, so that one that is stale, or of another context, is an error and not a crash.
template <class T> struct Handles : std::map<const void *, std::shared_ptr<T>> {
    T *add(std::shared_ptr<T> made) { return ((*this)[made.get()] = made).get(); }
    const std::shared_ptr<T> &get(const void *handle) const {
        return require(this->contains(handle), INVALID_HANDLE), this->at(handle);
    }
};

struct Context {
    int ordinal;
    // Once a kernel has faulted, every call in the context returns this.
    int sticky_error = SUCCESS;
    bool was_flushed = false;
    std::shared_ptr<Stream> default_stream = std::make_shared<Stream>();
    Handles<Stream> streams = {};
    Handles<Event> events = {};
    Handles<std::vector<Stream::Work>> graphs = {};
    Handles<Module> modules = {};
    Handles<const Kernel> kernels = {};

    int card_index() const { return visible_cards()[ordinal]; }
    const Card &card() const { return installed_cards()[card_index()]; }
    void note(const char *call, int stream = 0) const { ::note(call, card_index(), stream); }
    Stream &stream(const void *handle) const;
    // When all that was given to the stream is done; for the default stream, that of the blocking ones too.
    Point end_of(Stream &stream);
    void enqueue(Stream &stream, Stream::Work work, Point after = {});
    void wait_for(const Point &point);
    void wait_for_all();
    // For a call that is refused during any capture, unless this thread has relaxed that.
    void require_no_capture() const;
};

// Each runs an entry point's body, with the driver's lock held, and gives its status.
int initialized(const std::function<void()> &body);
int in_context(const std::function<void(Context &)> &body);

const Card &card_at(int ordinal);
bool has_context_on(int card);
size_t memory_of(const Card &card);
// ptxas.cpp. Fills in each kernel's registers and spills, and throws if ptxas rejects the text.
void assemble(const std::string &ptx, unsigned most_registers, const Card &card, std::vector<Kernel> &kernels);
