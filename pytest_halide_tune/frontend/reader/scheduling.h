// Changes a finished pipeline: takes its schedule off, and inlines Funcs.
#pragma once
#include "commands.h"

namespace halide_tune {

inline bool is_output(const Function &func, const Pipeline &pipeline) {
    const std::vector<Function> outputs = outputs_of(pipeline);
    return std::any_of(outputs.begin(), outputs.end(), [&](const Function &output) { return output.same_as(func); });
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
// A kept Func may lie within a wrapper, which it knows by name, so then the wrappers stay too, without their loops.
inline void remove_schedule(const Pipeline &pipeline, const Words &kept) {
    for (auto [name, func] : build_environment(outputs_of(pipeline))) {
        if (std::find(kept.begin(), kept.end(), name) != kept.end()) continue;
        if (func.has_extern_definition()) {
            func.schedule().compute_level() = func.schedule().store_level() = func.schedule().hoist_storage_level() = LoopLevel::root();
            continue;
        }
        FuncSchedule plain;
        plain.estimates() = func.schedule().estimates();
        if (is_output(func, pipeline)) plain.bounds() = func.schedule().bounds();
        for (const std::string &arg : func.args()) plain.storage_dims().push_back({arg});
        if (!kept.empty()) plain.wrappers() = func.schedule().wrappers();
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

}  // namespace halide_tune
