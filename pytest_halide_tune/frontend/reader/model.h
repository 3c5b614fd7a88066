// Writes a pipeline as the JSON that ir/model.py reads, and ir/schedule.py for the schedule.
#pragma once
#include "accesses.h"
#include "definitions.h"
#include "domains.h"
#include "equations.h"
#include "estimates.h"
#include "operations.h"
#include "order.h"
#include "scheduling.h"

namespace halide_tune {

using json::Json, json::list, json::number, json::object, json::text, json::texts, json::truth;

inline Json write_level(const LoopLevel &level) {
    // These accessors, unlike the others, take a level that is not locked.
    if (level.var_name().empty()) return "null";
    return object({{"func", text(level.func_name())}, {"loop", text(level.var_name())}, {"stage", number(level.get_stage_index())}});
}

inline bool has_more(const StageSchedule &schedule) {
    bool found = schedule.override_atomic_associativity_test();
    for (const Dim &dim : schedule.dims()) found |= dim.device_api != DeviceAPI::None && dim.device_api != DeviceAPI::Default_GPU;
    for (const auto &alignment : schedule.fuse_level().align) found |= alignment.second != LoopAlignStrategy::Auto;
    for (const PrefetchDirective &prefetch : schedule.prefetches()) found |= prefetch.param.defined() || prefetch.strategy != PrefetchBoundStrategy::GuardWithIf;
    return found;
}

inline bool has_more(const FuncSchedule &schedule) {
    const std::vector<StorageDim> &dims = schedule.storage_dims();
    return std::any_of(dims.begin(), dims.end(), [](const StorageDim &dim) { return dim.fold_factor.defined() && !dim.fold_forward; });
}

// As a number if it is one: Halide keeps the remainder of align_bounds(x, 2) as 0 % 2.
inline Json write_size(const Expr &size) { return text(size.defined() && is_const(simplify(size)) ? simplify(size) : size); }

inline Json write_stage_schedule(const Function &func, const Definition &stage) {
    const StageSchedule &schedule = stage.schedule();
    auto names = [](const std::vector<Dim> &dims) { return list(dims, [](const Dim &dim) { return text(dim.var); }); };
    return object({
        {"splits", list(schedule.splits(), [](const Split &split) {
             const char *kind = split.split_type == Split::SplitVar ? "split" : split.split_type == Split::FuseVars ? "fuse" : "rename";
             return object({{"kind", text(kind)}, {"old", text(split.old_var)}, {"outer", text(split.outer)}, {"inner", text(split.inner)},
                            {"factor", write_size(split.factor)}, {"tail", split.split_type == Split::SplitVar ? text(split.tail) : text("")}});
         })},
        {"loops", list(std::vector(schedule.dims().begin(), schedule.dims().end() - 1), [](const Dim &dim) {
             return object({{"name", text(dim.var)}, {"kind", text(dim.for_type)}, {"partition", text(dim.partition_policy)}});
         })},
        {"rearranged", truth(names(schedule.dims()) != names(plain_loops(func, stage)))},
        {"prefetches", list(schedule.prefetches(), [](const PrefetchDirective &prefetch) {
             return object({{"source", text(prefetch.name)}, {"at", text(prefetch.at)}, {"along", text(prefetch.from)}, {"offset", write_size(prefetch.offset)}});
         })},
        {"compute_with", write_level(schedule.fuse_level().level)},
        {"has_more", truth(has_more(schedule))},
        {"atomic", truth(schedule.atomic())},
        {"allows_races", truth(schedule.allow_race_conditions())},
        {"specializations", list(stage.specializations(), [&](const Specialization &branch) {
             return object({{"condition", text(branch.condition)}, {"failure", text(branch.failure_message)},
                            {"schedule", write_stage_schedule(func, branch.definition)}});
         })},
    });
}

inline Json write_func_schedule(const Function &func) {
    const FuncSchedule &schedule = func.schedule();
    return object({
        {"compute", write_level(schedule.compute_level())},
        {"store", write_level(schedule.store_level())},
        {"hoist", write_level(schedule.hoist_storage_level())},
        {"memory", text(schedule.memory_type())},
        {"storage", list(schedule.storage_dims(), [](const StorageDim &dim) {
             return object({{"name", text(dim.var)}, {"alignment", write_size(dim.alignment)}, {"bound", write_size(dim.bound)}, {"fold", write_size(dim.fold_factor)}});
         })},
        {"bounds", list(schedule.bounds(), [](const Bound &bound) {
             return object({{"name", text(bound.var)}, {"min", write_size(bound.min)}, {"extent", write_size(bound.extent)},
                            {"modulus", write_size(bound.modulus)}, {"remainder", write_size(bound.remainder)}});
         })},
        {"wrappers", list(schedule.wrappers(), [](const auto &entry) { return list({text(entry.first), text(Function(entry.second).name())}); })},
        {"has_more", truth(has_more(schedule))},
        {"memoized", truth(schedule.memoized())},
        {"asynchronous", truth(schedule.async())},
        {"ring_buffer", text(schedule.ring_buffer())},
    });
}

inline Json write_stage(const Function &func, const Definition &stage, Ranges &ranges, bool is_strict) {
    const Domain domain(stage, ranges);
    const std::string order = Order(func, is_strict).of(stage);
    std::vector<Json> pure;
    for (size_t i = 0; i < stage.args().size(); i++) {
        if (is_pure_at(func, stage, i)) pure.push_back(number(i));
    }
    return object({
        {"pure", list(pure)},
        {"reduction", list(stage.schedule().rvars(), [&](const ReductionVariable &rvar) {
             return object({{"name", text(rvar.var)}, {"extent", number(estimated(rvar.extent))}, {"is_fixed", truth(bool(constant(rvar.extent)))},
                            {"is_free", truth(order != "any" && can_parallelize_rvar(rvar.var, func.name(), stage))}});
         })},
        {"order", text(order)},
        {"coordinates", texts(stage.args())},
        {"values", texts(stage.values())},
        {"equation", text(equation(stage))},
        {"predicate", text(is_const_one(stage.predicate()) ? Expr() : stage.predicate())},
        {"accesses", list(Accesses(stage, ranges).found)},
        {"operations", number(Operations(stage).count)},
        {"arithmetic_bits", number(Arithmetic(stage).bits)},
        {"accumulates", truth(!stage.is_init() && accumulates(func, stage))},
        {"scalars", texts(domain.scalars)},
        {"rounds", truth(domain.rounds)},
        {"confines", texts(domain.confined.names)},
        {"schedule", write_stage_schedule(func, stage)},
    });
}

inline Json write_func(const Function &func, const Pipeline &pipeline, const Extents &extents, Ranges &ranges, bool is_strict) {
    std::vector<Json> args, extern_inputs;
    for (size_t i = 0; i < func.args().size(); i++) args.push_back(object({{"name", text(func.args()[i])}, {"extent", number(extents.of(func, i))}}));
    for (const ExternFuncArgument &argument : func.extern_arguments()) {
        if (argument.is_func()) extern_inputs.push_back(text(Function(argument.func).name()));
    }
    int bits = 64;
    for (const Type &type : func.output_types()) bits = std::min(bits, type.bits());
    const Call *wrapped = func.is_wrapper();
    return object({
        {"name", text(func.name())},
        {"args", list(args)},
        {"stages", list(stages_of(func), [&](const Definition &stage) { return write_stage(func, stage, ranges, is_strict); })},
        {"types", texts(func.output_types())},
        {"bits", number(bits)},
        {"is_output", truth(is_output(func, pipeline))},
        {"is_input", truth(wrapped && wrapped->param.defined() && !is_output(func, pipeline))},
        {"extern_function", text(func.extern_function_name())},
        {"extern_inputs", list(extern_inputs)},
        {"schedule", write_func_schedule(func)},
    });
}

inline bool sizes_a_reduction(const std::string &variable, const std::vector<Function> &funcs) {
    for (const Function &func : funcs) {
        for (const Definition &update : func.updates()) {
            for (const ReductionVariable &rvar : update.schedule().rvars()) {
                if (expr_uses_var(rvar.extent, variable)) return true;
            }
        }
    }
    return false;
}

inline Json write_buffer(const Parameter &buffer, const std::vector<Function> &funcs) {
    int dimension = 0;
    return object({
        {"name", text(buffer.name())},
        {"alignment", number(buffer.host_alignment())},
        {"dimensions", list(buffer.buffer_constraints(), [&](const BufferConstraint &dim) {
             return object({{"min", text(dim.min)}, {"extent", text(dim.extent)}, {"stride", text(dim.stride)},
                            {"min_estimate", number(estimated(dim.min_estimate))}, {"extent_estimate", number(estimated(dim.extent_estimate))},
                            {"is_reduced", truth(sizes_a_reduction(buffer.name() + ".extent." + std::to_string(dimension++), funcs))}});
         })},
    });
}

inline Json write_model(const Pipeline &pipeline, const Target &target) {
    const bool is_strict = target.has_feature(Target::StrictFloat);
    const std::vector<Function> outputs = outputs_of(pipeline), funcs = funcs_of(pipeline);
    std::map<std::string, Function> wrappers = build_environment(outputs);
    for (const Function &func : funcs) wrappers.erase(func.name());
    std::vector<Parameter> buffers;
    for (const Parameter &input : inputs_of(pipeline)) {
        if (input.is_buffer()) buffers.push_back(input);
    }
    for (const Function &output : outputs) buffers.insert(buffers.end(), output.output_buffers().begin(), output.output_buffers().end());
    const Extents extents(pipeline);
    Ranges ranges;
    for (const Function &func : funcs) ranges.add(func);
    return object({
        {"funcs", list(funcs, [&](const Function &func) { return write_func(func, pipeline, extents, ranges, is_strict); })},
        {"wrappers", list(wrappers, [&](const auto &entry) { return write_func(entry.second, pipeline, extents, ranges, is_strict); })},
        {"buffers", list(buffers, [&](const Parameter &buffer) { return write_buffer(buffer, funcs); })},
        {"definitions", text(digest_of_definitions(pipeline))},
    });
}

}  // namespace halide_tune
