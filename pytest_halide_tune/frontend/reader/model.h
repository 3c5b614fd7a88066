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
    for (const Dim &one : schedule.dims()) found |= one.device_api != DeviceAPI::None && one.device_api != DeviceAPI::Default_GPU;
    for (const auto &one : schedule.fuse_level().align) found |= one.second != LoopAlignStrategy::Auto;
    for (const PrefetchDirective &one : schedule.prefetches()) found |= one.param.defined() || one.strategy != PrefetchBoundStrategy::GuardWithIf;
    return found;
}

inline bool has_more(const FuncSchedule &schedule) {
    const std::vector<StorageDim> &dims = schedule.storage_dims();
    return std::any_of(dims.begin(), dims.end(), [](const StorageDim &one) { return one.fold_factor.defined() && !one.fold_forward; });
}

// As a number if it is one: Halide keeps the remainder of align_bounds(x, 2) as 0 % 2.
inline Json write_size(const Expr &size) { return text(size.defined() && is_const(simplify(size)) ? simplify(size) : size); }

inline Json write_stage_schedule(const Function &func, const Definition &stage) {
    const StageSchedule &schedule = stage.schedule();
    auto names = [](const std::vector<Dim> &dims) { return list(dims, [](const Dim &dim) { return text(dim.var); }); };
    return object({
        {"splits", list(schedule.splits(), [](const Split &one) {
             const char *kind = one.split_type == Split::SplitVar ? "split" : one.split_type == Split::FuseVars ? "fuse" : "rename";
             return object({{"kind", text(kind)}, {"old", text(one.old_var)}, {"outer", text(one.outer)}, {"inner", text(one.inner)},
                            {"factor", write_size(one.factor)}, {"tail", one.split_type == Split::SplitVar ? text(one.tail) : text("")}});
         })},
        {"loops", list(std::vector(schedule.dims().begin(), schedule.dims().end() - 1), [](const Dim &one) {
             return object({{"name", text(one.var)}, {"kind", text(one.for_type)}, {"partition", text(one.partition_policy)}});
         })},
        {"rearranged", truth(names(schedule.dims()) != names(plain_loops(func, stage)))},
        {"prefetches", list(schedule.prefetches(), [](const PrefetchDirective &one) {
             return object({{"source", text(one.name)}, {"at", text(one.at)}, {"along", text(one.from)}, {"offset", write_size(one.offset)}});
         })},
        {"compute_with", write_level(schedule.fuse_level().level)},
        {"has_more", truth(has_more(schedule))},
        {"atomic", truth(schedule.atomic())},
        {"allows_races", truth(schedule.allow_race_conditions())},
        {"specializations", list(stage.specializations(), [&](const Specialization &one) {
             return object({{"condition", text(one.condition)}, {"failure", text(one.failure_message)},
                            {"schedule", write_stage_schedule(func, one.definition)}});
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
        {"storage", list(schedule.storage_dims(), [](const StorageDim &one) {
             return object({{"name", text(one.var)}, {"alignment", write_size(one.alignment)}, {"bound", write_size(one.bound)}, {"fold", write_size(one.fold_factor)}});
         })},
        {"bounds", list(schedule.bounds(), [](const Bound &one) {
             return object({{"name", text(one.var)}, {"min", write_size(one.min)}, {"extent", write_size(one.extent)},
                            {"modulus", write_size(one.modulus)}, {"remainder", write_size(one.remainder)}});
         })},
        {"wrappers", list(schedule.wrappers(), [](const auto &one) { return list({text(one.first), text(Function(one.second).name())}); })},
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
        {"reduction", list(stage.schedule().rvars(), [&](const ReductionVariable &one) {
             return object({{"name", text(one.var)}, {"extent", number(estimated(one.extent))}, {"is_fixed", truth(bool(constant(one.extent)))},
                            {"is_free", truth(order != "any" && can_parallelize_rvar(one.var, func.name(), stage))}});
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
    for (const ExternFuncArgument &one : func.extern_arguments()) {
        if (one.is_func()) extern_inputs.push_back(text(Function(one.func).name()));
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
            for (const ReductionVariable &one : update.schedule().rvars()) {
                if (expr_uses_var(one.extent, variable)) return true;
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
        {"dimensions", list(buffer.buffer_constraints(), [&](const BufferConstraint &one) {
             return object({{"min", text(one.min)}, {"extent", text(one.extent)}, {"stride", text(one.stride)},
                            {"min_estimate", number(estimated(one.min_estimate))}, {"extent_estimate", number(estimated(one.extent_estimate))},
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
        {"wrappers", list(wrappers, [&](const auto &one) { return write_func(one.second, pipeline, extents, ranges, is_strict); })},
        {"buffers", list(buffers, [&](const Parameter &one) { return write_buffer(one, funcs); })},
        {"definitions", text(digest_of_definitions(pipeline))},
    });
}

}  // namespace halide_tune
