// Changes a finished pipeline: takes its schedule off, inlines Funcs, and replays a schedule from data.
#pragma once
#include "commands.h"

namespace halide_tune {

inline bool is_output(const Function &func, const Pipeline &pipeline) {
    const std::vector<Function> outputs = outputs_of(pipeline);
    return std::any_of(outputs.begin(), outputs.end(), [&](const Function &one) { return one.same_as(func); });
}

// As Function::define and define_update leave them.
inline std::vector<Dim> plain_loops(const Function &func, const Definition &stage) {
    std::vector<Dim> dims;
    auto add = [&](const std::string &name, DimType type) { dims.push_back({name, ForType::Serial, DeviceAPI::None, type}); };
    for (const ReductionVariable &rvar : stage.schedule().rvars()) {
        add(rvar.var, can_parallelize_rvar(rvar.var, func.name(), stage) ? DimType::PureRVar : DimType::ImpureRVar);
    }
    for (size_t i = 0; i < stage.args().size(); i++) {
        if (is_pure_at(func, stage, i)) add(func.args()[i], DimType::PureVar);
    }
    add(Var::outermost().name(), DimType::PureVar);
    return dims;
}

// An output's bounds stay, since they say which sizes the pipeline takes. An rfactor has already become Funcs.
inline void remove_schedule(const Pipeline &pipeline) {
    for (Function func : funcs_of(pipeline)) {
        if (func.has_extern_definition()) {
            func.schedule().compute_level() = func.schedule().store_level() = func.schedule().hoist_storage_level() = LoopLevel::root();
            continue;
        }
        FuncSchedule plain;
        plain.estimates() = func.schedule().estimates();
        if (is_output(func, pipeline)) plain.bounds() = func.schedule().bounds();
        for (const std::string &arg : func.args()) plain.storage_dims().push_back({arg});
        func.schedule() = plain;
        for (Definition stage : stages_of(func)) {
            StageSchedule loops;
            loops.rvars() = stage.schedule().rvars();
            loops.dims() = plain_loops(func, stage);
            stage.schedule() = loops;
            stage.specializations().clear();
        }
    }
}

inline void inline_everywhere(const Pipeline &pipeline, const std::vector<Words> &names) {
    std::vector<Function> funcs = funcs_of(pipeline);
    for (auto callee = funcs.begin(); callee != funcs.end(); callee++) {
        if (std::find(names.begin(), names.end(), Words{callee->name()}) == names.end()) continue;
        callee->lock_loop_levels();  // The inliner reads them. Nothing calls this Func afterwards, so they may stay locked.
        for (auto caller = callee + 1; caller != funcs.end(); caller++) {
            if (!find_direct_calls(*caller).count(callee->name())) continue;
            inline_function(*caller, *callee);
            // Without this, a value that is used twice would double the work at each link of a chain.
            for (Definition stage : stages_of(*caller)) {
                for (Expr &value : stage.values()) value = common_subexpression_elimination(value);
            }
        }
    }
}

// pipeline/directives.py describes a step.
inline void replay(const std::vector<Function> &functions, const Words &step) {
    const std::vector<Func> funcs(functions.begin(), functions.end());
    static const std::map<std::string, TailStrategy> tails{
        {"Auto", TailStrategy::Auto}, {"RoundUp", TailStrategy::RoundUp}, {"GuardWithIf", TailStrategy::GuardWithIf},
        {"Predicate", TailStrategy::Predicate}, {"ShiftInwards", TailStrategy::ShiftInwards}};
    static const std::map<std::string, MemoryType> memories{
        {"Stack", MemoryType::Stack}, {"Register", MemoryType::Register}, {"GPUShared", MemoryType::GPUShared}};
    Func func = funcs.at(std::stoi(step[0]));
    if (std::stoi(step[1]) >= 0) func = func.in(funcs.at(std::stoi(step[1])));
    Stage stage = std::stoi(step[2]) ? func.update(std::stoi(step[2]) - 1) : Stage(func);
    const std::string &method = step[3];
    auto word = [&](size_t index) { return step.at(4 + index).substr(1); };
    std::vector<VarOrRVar> vars;
    std::vector<Var> pure;
    for (size_t i = 4; i < step.size(); i++) {
        if (step[i][0] == 'v' || step[i][0] == 'r') vars.emplace_back(step[i].substr(1), step[i][0] == 'r');
        if (step[i][0] == 'v') pure.emplace_back(step[i].substr(1));
    }
    auto level = [&] { return LoopLevel(funcs.at(std::stoi(word(0))), vars[0]); };

    if (method == "split") stage.split(vars[0], vars[1], vars[2], std::stoi(word(3)), tails.at(word(4)));
    else if (method == "fuse") stage.fuse(vars[0], vars[1], vars[2]);
    else if (method == "reorder") stage.reorder(vars);
    else if (method == "unroll") stage.unroll(vars[0]);
    else if (method == "vectorize") stage.vectorize(vars[0]);
    else if (method == "parallel") stage.parallel(vars[0]);
    else if (method == "gpu_blocks") stage.gpu_blocks(vars[0]);
    else if (method == "gpu_threads") stage.gpu_threads(vars[0]);
    else if (method == "gpu_single_thread") stage.gpu_single_thread();
    else if (method == "never_partition_all") stage.never_partition_all();
    else if (method == "compute_with") stage.compute_with(Stage(funcs.at(std::stoi(word(0)))), vars[0]);
    else if (method == "compute_root") func.compute_root();
    else if (method == "store_root") func.store_root();
    else if (method == "compute_at") func.compute_at(level());
    else if (method == "store_at") func.store_at(level());
    else if (method == "hoist_storage") func.hoist_storage(level());
    else if (method == "store_in") func.store_in(memories.at(word(0)));
    else if (method == "reorder_storage") func.reorder_storage(pure);
    else if (method == "bound_extent") func.bound_extent(pure[0], std::stoi(word(1)));
    else throw std::invalid_argument("there is no scheduling call " + method);
}

}  // namespace halide_tune
