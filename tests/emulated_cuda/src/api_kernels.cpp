// The driver API: loading PTX, and launching.
#include <cstring>

#include "api.h"
#include "decoder.h"

namespace {

enum { JIT_MAX_REGISTERS = 0 };
constexpr unsigned MOST_REGISTERS = 255;
// How much slower kernels are while the card is too hot.
constexpr double THROTTLING = 5;

Symbol place(const syntax::Declaration &variable, Context &context, Module &module) {
    Allocation &allocation = memory::allocate(&context, variable.bytes());
    std::ranges::fill(allocation.bytes, 0);
    for (size_t i = 0; i < variable.initializer.size(); i++) {
        if (variable.initializer[i].kind != syntax::Operand::Number) unsupported("the initializer of " + variable.name);
        memcpy(&allocation.bytes[i * variable.element_bytes], &variable.initializer[i].value, variable.element_bytes);
    }
    allocation.is_constant = variable.space == "const";
    module.variables.push_back(allocation.address);
    return {allocation.is_constant ? Space::Constant : Space::Global, allocation.address};
}

Module *load(Context &context, const std::string &ptx, unsigned most_registers) {
    context.note("load");
    const syntax::Module tree = syntax::parse(ptx);
    require(unsigned(tree.target) <= context.card().capability, INVALID_PTX);
    auto module = std::make_shared<Module>();
    Scope globals;
    for (const auto &variable : tree.variables)
        if (variable.space != "shared") globals[variable.name] = place(variable, context, *module);
    std::vector<Kernel> kernels;
    for (const auto &function : tree.functions)
        if (function.is_kernel && !function.body.empty()) kernels.push_back(Decoder(tree, globals).decode(function));
    assemble(ptx, most_registers, context.card(), kernels);
    for (Kernel &kernel : kernels) {
        const auto loaded = std::make_shared<const Kernel>(std::move(kernel));
        context.kernels.add(module->kernels[loaded->name] = loaded);
    }
    return context.modules.add(module);
}

void check_limits(const Launch &launch, const Card &card) {
    const auto [blocks_x, blocks_y, blocks_z] = launch.grid;
    const auto [threads_x, threads_y, threads_z] = launch.block;
    require(launch.blocks() && blocks_x <= MOST_BLOCKS_IN_X && std::max(blocks_y, blocks_z) <= MOST_BLOCKS_IN_Y_OR_Z);
    require(std::max(threads_x, threads_y) <= MOST_THREADS && threads_z <= MOST_THREADS_IN_Z);
    require(launch.threads() && launch.threads() <= std::min(MOST_THREADS, launch.kernel->most_threads));
    require(launch.shared_bytes <= MOST_SHARED_BYTES);
    require(blocks_per_sm(*launch.kernel, launch.threads(), launch.shared_bytes, card), LAUNCH_OUT_OF_RESOURCES);
}

double run(const Launch &launch, Context &context) {
    const Counters counters = execute_or_replay(launch);
    double seconds = modelled_seconds(launch, counters, context.card(), std::exchange(context.was_flushed, false));
    if (settings().counters) append_counters(settings().counters, launch, counters, context.card(), seconds);
    seconds = std::max(seconds, 1e-6 * settings().kernel_us);
    if (is_throttled()) seconds *= THROTTLING;
    count_launch();
    return seconds;
}

}  // namespace

API cuModuleLoadDataEx(Module **module, const char *ptx, unsigned count, const int *options, const uintptr_t *values) {
    return in_context([&](Context &context) {
        unsigned most_registers = MOST_REGISTERS;
        for (unsigned i = 0; i < count; i++)
            if (options[i] == JIT_MAX_REGISTERS) most_registers = values[i];
        context.require_no_capture(), require(ptx), *module = load(context, ptx, most_registers);
    });
}

API cuModuleLoadData(Module **module, const char *ptx) { return cuModuleLoadDataEx(module, ptx, 0, nullptr, nullptr); }

API cuModuleUnload(Module *handle) {
    return in_context([&](Context &context) {
        const auto module = context.modules.get(handle);
        context.wait_for_all();
        for (auto &[name, kernel] : module->kernels) context.kernels.erase(kernel.get());
        for (uint64_t address : module->variables) memory::release(address);
        context.modules.erase(handle);
    });
}

API cuModuleGetFunction(const Kernel **kernel, Module *module, const char *name) {
    return in_context([&](Context &context) {
        require(context.modules.get(module)->kernels.contains(name), NOT_FOUND);
        *kernel = module->kernels[name].get();
    });
}

API cuFuncGetAttribute(int *value, int attribute, const Kernel *kernel) {
    return in_context([&](Context &context) {
        enum { SHARED_SIZE_BYTES = 1, LOCAL_SIZE_BYTES = 3, NUM_REGS = 4 };
        context.kernels.get(kernel);
        if (attribute == SHARED_SIZE_BYTES) *value = kernel->shared_bytes;
        else if (attribute == LOCAL_SIZE_BYTES) *value = kernel->local_bytes;
        else if (attribute == NUM_REGS) *value = kernel->machine_registers;
        else unsupported("the function attribute " + std::to_string(attribute));
    });
}

API cuLaunchKernel(const Kernel *kernel, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream *handle, void **arguments,
                   void **extra) {
    return in_context([&](Context &context) {
        if (extra) unsupported("arguments that are passed in `extra`");
        Launch launch{context.kernels.get(kernel),
                      {blocks_x, blocks_y, blocks_z},
                      {threads_x, threads_y, threads_z},
                      kernel->shared_bytes + shared_bytes,
                      std::string(kernel->parameter_bytes, 0),
                      &context};
        check_limits(launch, context.card());
        require(arguments || kernel->parameters.empty());
        for (auto [offset, bytes] : kernel->parameters) memcpy(&launch.parameters[offset], *arguments++, bytes);
        Stream &stream = context.stream(handle);
        context.note("launch", stream.number);
        spin_for(1e-6 * settings().launch_us);
        context.enqueue(stream,
                        [launch = std::move(launch), &context](double start) { return start + run(launch, context); });
    });
}
