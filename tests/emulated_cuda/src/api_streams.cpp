// The driver API: streams, events and waiting.
#include "api.h"

namespace {
// A real queue is finite too, and a call that finds it full waits.
constexpr size_t LONGEST_QUEUE = 1024;
enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2, STREAM_PER_THREAD = 2 };

// Nothing runs in the background, so asking is what moves the work on.
void query(Context &context, const Point &point) {
    if (!point.is_reached()) context.wait_for(point), throw Error{NOT_READY};
}
}  // namespace

Stream &Context::stream(const void *handle) const {
    return uintptr_t(handle) <= STREAM_PER_THREAD ? *default_stream : *streams.get(handle);
}

void Context::enqueue(Stream &stream, Stream::Work work, Point after) {
    if (stream.captured) return stream.captured->push_back(std::move(work));
    if (stream.tasks.size() >= LONGEST_QUEUE) wait_for(stream.end());
    Stream::Task task{std::move(work), card_time()};
    if (after.stream) task.after.push_back(after);
    for (auto &[handle, other] : streams)
        if (&stream == default_stream.get() && other->is_blocking) task.after.push_back(other->end());
    if (&stream != default_stream.get() && stream.is_blocking) task.after.push_back(default_stream->end());
    stream.tasks.push_back(std::move(task));
}

Point Context::end_of(Stream &stream) {
    require(!stream.captured, STREAM_CAPTURE_UNSUPPORTED);
    for (auto &[handle, other] : streams)
        if (&stream == default_stream.get() && other->is_blocking && !other->tasks.empty())
            enqueue(stream, std::identity());
    return stream.end();
}

void Context::wait_for(const Point &point) try {
    if (!sticky_error) ::wait_for(point);
} catch (const Error &error) {
    sticky_error = error.status;
    throw;
}

void Context::wait_for_all() {
    for (auto &[handle, stream] : streams) require(!stream->captured, STREAM_CAPTURE_UNSUPPORTED);
    wait_for(default_stream->end());
    for (auto &[handle, stream] : streams) wait_for(stream->end());
}

API cuCtxSynchronize() {
    return in_context([](Context &context) { context.note("sync"), context.wait_for_all(); });
}

API cuStreamCreate(Stream **stream, unsigned flags) {
    static int made;
    return in_context([&](Context &context) {
        *stream = context.streams.add(std::make_shared<Stream>());
        (*stream)->number = ++made, (*stream)->is_blocking = !(flags & STREAM_NON_BLOCKING);
    });
}

API cuStreamDestroy_v2(Stream *handle) {
    return in_context(
        [&](Context &context) { context.wait_for(context.streams.get(handle)->end()), context.streams.erase(handle); });
}

API cuStreamSynchronize(Stream *handle) {
    return in_context([&](Context &context) {
        const Point end = context.end_of(context.stream(handle));
        context.note(end.is_reached() ? "sync_idle" : "sync", end.stream->number);
        context.wait_for(end);
    });
}

API cuStreamQuery(Stream *handle) {
    return in_context([&](Context &context) { query(context, context.end_of(context.stream(handle))); });
}

API cuStreamWaitEvent(Stream *handle, Event *event, unsigned) {
    return in_context([&](Context &context) {
        context.enqueue(context.stream(handle), std::identity(), context.events.get(event)->recorded);
    });
}

API cuLaunchHostFunc(Stream *handle, void (*function)(void *), void *argument) {
    return in_context([&](Context &context) {
        context.note("hold", context.stream(handle).number);
        // It could not have returned before the wait that runs it began, for all that the driver knows.
        context.enqueue(context.stream(handle), [=](double start) {
            const double called = card_time();
            function(argument);
            return std::max(start, wait_began()) + card_time() - called;
        });
    });
}

API cuEventCreate(Event **event, unsigned flags) {
    return in_context([&](Context &context) {
        *event = context.events.add(std::make_shared<Event>(Event{!(flags & EVENT_DISABLE_TIMING)}));
    });
}

API cuEventDestroy_v2(Event *event) {
    return in_context([&](Context &context) { context.events.get(event), context.events.erase(event); });
}
API cuEventSynchronize(Event *event) {
    return in_context([&](Context &context) { context.wait_for(context.events.get(event)->recorded); });
}
API cuEventQuery(Event *event) {
    return in_context([&](Context &context) { query(context, context.events.get(event)->recorded); });
}

API cuEventRecord(Event *handle, Stream *stream_handle) {
    return in_context([&](Context &context) {
        Event &event = *context.events.get(handle);
        Stream &stream = context.stream(stream_handle);
        context.note("record", stream.number);
        spin_for(1e-6 * settings().record_us);
        event.time = std::make_shared<double>(card_time());
        if (!settings().has_stray_events)
            context.enqueue(stream, [time = event.time](double start) { return *time = start; });
        event.recorded = stream.end();
    });
}

API cuEventElapsedTime(float *milliseconds, Event *start, Event *stop) {
    return in_context([&](Context &context) {
        for (Event *event : {start, stop}) require(context.events.get(event)->is_timed && event->time, INVALID_HANDLE);
        require(start->recorded.is_reached() && stop->recorded.is_reached(), NOT_READY);
        *milliseconds = 1e3 * (*stop->time - *start->time);
    });
}
