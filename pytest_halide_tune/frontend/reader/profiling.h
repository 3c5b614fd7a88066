// Halide's profiler keeps one current Func for all threads, which each overwrites as it starts a task. So a Func that is
// computed within another's tasks loses up to half its time to that one. This gives each thread a state of its own,
// which runtime/profiler.c lends and samples.
#pragma once
#include "commands.h"

namespace halide_tune {

class StatePerThread : public IRMutator {
    Expr state;

    Stmt on_its_own_thread(const Stmt &task) {
        if (const Fork *fork = task.as<Fork>()) return Fork::make(on_its_own_thread(fork->first), on_its_own_thread(fork->rest));
        if (const Acquire *wait = task.as<Acquire>()) return Acquire::make(wait->semaphore, wait->count, on_its_own_thread(wait->body));
        const std::string name = unique_name("thread_state");
        ScopedValue<Expr> within(state, Variable::make(Handle(), name));
        return LetStmt::make(name, Call::make(Handle(), "halide_profiler_thread_state", {}, Call::Extern), IRMutator::mutate(task));
    }

    using IRMutator::visit;
    Stmt visit(const Fork *op) override { return on_its_own_thread(op); }
    Stmt visit(const Acquire *op) override { return on_its_own_thread(op); }
    Stmt visit(const For *op) override {
        if (op->for_type != ForType::Parallel) return IRMutator::visit(op);
        return For::make(op->name, op->min, op->extent, op->for_type, op->partition_policy, op->device_api, on_its_own_thread(op->body));
    }

    Expr visit(const Call *op) override {
        if (op->name == "halide_profiler_set_current_func") {
            return Call::make(op->type, op->name, {state, op->args[1], reinterpret(Handle(), make_zero(UInt(64)))}, op->call_type);
        }
        if (!starts_with(op->name, "halide_profiler_")) return IRMutator::visit(op);
        if (ends_with(op->name, "_active_threads")) return Call::make(op->type, op->name, {state}, op->call_type);
        return ends_with(op->name, "_sampling_token") ? Expr(0) : IRMutator::visit(op);
    }

public:
    using IRMutator::mutate;
    Stmt mutate(const Stmt &body) override { return state.defined() ? IRMutator::mutate(body) : on_its_own_thread(body); }
};

// Leaves the loops as they would be without the profiler, and reports only the start of each root stage.
class RootStagesOnly : public IRMutator {
    bool in_a_loop = false;

    template <typename Loop> Stmt visit_loop(const Loop *op) {
        ScopedValue<bool> within(in_a_loop, true);
        return IRMutator::visit(op);
    }

    using IRMutator::visit;
    Stmt visit(const For *op) override { return visit_loop(op); }
    Stmt visit(const Fork *op) override { return visit_loop(op); }

    Expr visit(const Call *op) override {
        if (!starts_with(op->name, "halide_profiler_") || op->name == "halide_profiler_instance_start") return IRMutator::visit(op);
        if (in_a_loop || op->name != "halide_profiler_set_current_func") return make_zero(op->type);
        // Numbers 1 to 3 are for waiting, allocating and freeing, which count towards the stage.
        if (can_prove(op->args[1] > 0 && op->args[1] < 4)) return make_zero(op->type);
        return Call::make(op->type, "halide_profiler_enter_stage", {op->args[1]}, Call::Extern);
    }
};

}  // namespace halide_tune
