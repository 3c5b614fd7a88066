// The driver API: graphs, as far as they are captured from one stream.
#include "api.h"

namespace {
using Graph = std::vector<Stream::Work>;
enum { CAPTURE_MODE_RELAXED = 2 };
thread_local int capture_mode;
}  // namespace

void Context::require_no_capture() const {
    for (auto &[handle, stream] : streams)
        require(!stream->captured || capture_mode == CAPTURE_MODE_RELAXED, STREAM_CAPTURE_UNSUPPORTED);
}

API cuThreadExchangeStreamCaptureMode(int *mode) {
    return initialized([&] { std::swap(*mode, capture_mode); });
}

API cuStreamBeginCapture_v2(Stream *handle, int) {
    return in_context([&](Context &context) { context.streams.get(handle)->captured = std::make_shared<Graph>(); });
}

// A stream that was created needs no current context.
API cuStreamIsCapturing(Stream *handle, int *status) {
    return initialized([&] { *status = uintptr_t(handle) > 2 && handle->captured; });
}

API cuStreamEndCapture(Stream *handle, Graph **graph) {
    return in_context([&](Context &context) {
        require(bool(context.streams.get(handle)->captured));
        *graph = context.graphs.add(std::exchange(handle->captured, nullptr));
    });
}

API cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, unsigned long long) {
    return in_context([&](Context &context) { *executable = context.graphs.get(graph).get(); });
}

API cuGraphLaunch(Graph *executable, Stream *handle) {
    return in_context([&](Context &context) {
        for (const Stream::Work &work : *context.graphs.get(executable)) context.enqueue(context.stream(handle), work);
    });
}
