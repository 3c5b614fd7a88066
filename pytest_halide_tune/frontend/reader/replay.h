// Makes scheduling calls from data. schedule/directives.py describes a step.
#pragma once
#include "extrema.h"

namespace halide_tune {

// The value that Halide prints so.
template <typename Enum> Enum named(const std::string &name, Enum last) {
    for (int value = 0; value <= int(last); value++) {
        std::ostringstream printed;
        printed << Enum(value);
        if (printed.str() == name) return Enum(value);
    }
    throw std::invalid_argument("Halide has no " + name);
}

// Whether each row of these inputs and outputs is whole vectors. Halide takes a device's address to be aligned, but a
// caller's need not be. schedule/templates/aligned.h.jinja has the same.
inline Expr aligned(int lanes, const std::vector<Func> &funcs) {
    Expr all = const_true();
    for (const Func &func : funcs) {
        const Call *input = func.function().is_wrapper();
        for (const Parameter &buffer : input && input->param.defined() ? std::vector{input->param} : func.function().output_buffers()) {
            auto field = [&](const std::string &name, Type type) { return Variable::make(type, buffer.name() + name, buffer); };
            all = all && Call::make(UInt(64), Call::buffer_get_device, {field(".buffer", type_of<halide_buffer_t *>())}, Call::Extern) % 16 == 0;
            all = all && field(".min.0", Int(32)) % lanes == 0 && field(".extent.0", Int(32)) % lanes == 0;
            for (int dim = 1; dim < buffer.dimensions(); dim++) all = all && field(".stride." + std::to_string(dim), Int(32)) % lanes == 0;
        }
    }
    return all;
}

// A Func that the step makes is added to `funcs`.
inline void replay(std::vector<Func> &funcs, const Words &step) {
    Func func = funcs.at(std::stoi(step[0]));
    auto stage_of = [](Func func, int index) { return index ? func.update(index - 1) : Stage(func); };
    Stage stage = stage_of(func, std::stoi(step[1]));
    const std::string &method = step[2], last = step.back().substr(1);
    std::vector<VarOrRVar> vars;
    std::vector<Var> pure;
    std::vector<Func> others;
    std::vector<int> numbers;
    for (size_t i = 3; i < step.size(); i++) {
        const char kind = step[i][0];
        const std::string word = step[i].substr(1);
        if (kind == 'v' || kind == 'r') vars.emplace_back(word, kind == 'r');
        if (kind == 'v') pure.emplace_back(word);
        if (kind == 'f') others.push_back(funcs.at(std::stoi(word)));
        if (kind == 'n') numbers.push_back(std::stoi(word));
    }
    auto level = [&] { return LoopLevel(others[0], vars[0]); };

    if (method == "in") funcs.push_back(others.empty() ? func.in() : func.in(others));
    else if (method == "clone_in") funcs.push_back(func.clone_in(others));
    else if (method == "rfactor") funcs.push_back(rfactor_keeping_nans(func, std::stoi(step[1]) - 1, vars[0].rvar, pure[0]));
    else if (method == "split") stage.split(vars[0], vars[1], vars[2], numbers[0], named(last, TailStrategy::Auto));
    else if (method == "fuse") stage.fuse(vars[0], vars[1], vars[2]);
    else if (method == "rename") stage.rename(vars[0], vars[1]);
    else if (method == "reorder") stage.reorder(vars);
    else if (method == "unroll") stage.unroll(vars[0]);
    else if (method == "vectorize") stage.vectorize(vars[0]);
    else if (method == "parallel") stage.parallel(vars[0]);
    else if (method == "gpu_blocks") stage.gpu_blocks(vars[0]);
    else if (method == "gpu_threads") stage.gpu_threads(vars[0]);
    else if (method == "gpu_lanes") stage.gpu_lanes(vars[0]);
    else if (method == "gpu_single_thread") stage.gpu_single_thread();
    else if (method == "never_partition") stage.never_partition(vars);
    else if (method == "always_partition") stage.always_partition(vars);
    else if (method == "never_partition_all") stage.never_partition_all();
    else if (method == "specialize_aligned") stage.specialize(aligned(numbers[0], others));
    else if (method == "atomic") stage.atomic();
    else if (method == "allow_race_conditions") stage.allow_race_conditions();
    else if (method == "prefetch") stage.prefetch(others[0], vars[0], vars[1], numbers[0]);
    else if (method == "compute_with") stage.compute_with(Stage(others[0]), vars[0]);
    else if (method == "compute_with_update") stage.compute_with(others[0].update(numbers[0]), vars[0]);
    else if (method == "compute_root") func.compute_root();
    else if (method == "store_root") func.store_root();
    else if (method == "hoist_storage_root") func.hoist_storage_root();
    else if (method == "compute_at") func.compute_at(level());
    else if (method == "store_at") func.store_at(level());
    else if (method == "hoist_storage") func.hoist_storage(level());
    else if (method == "store_in") func.store_in(named(last, MemoryType::AMXTile));
    else if (method == "reorder_storage") func.reorder_storage(pure);
    else if (method == "align_storage") func.align_storage(pure[0], numbers[0]);
    else if (method == "bound_storage") func.bound_storage(pure[0], numbers[0]);
    else if (method == "fold_storage") func.fold_storage(pure[0], numbers[0]);
    else if (method == "bound") func.bound(pure[0], numbers[0], numbers[1]);
    else if (method == "bound_extent") func.bound_extent(pure[0], numbers[0]);
    else if (method == "align_bounds") func.align_bounds(pure[0], numbers[0], numbers[1]);
    else if (method == "align_extent") func.align_extent(pure[0], numbers[0]);
    else throw std::invalid_argument("there is no scheduling call " + method);
}

}  // namespace halide_tune
