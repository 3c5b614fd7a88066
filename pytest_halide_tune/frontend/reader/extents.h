// How much of each Func is needed, at the estimated sizes.
#pragma once
#include "commands.h"

#include <optional>

namespace halide_tune {

inline std::optional<int64_t> constant(const Expr &value) {
    const Expr simple = value.defined() && value.type().is_int_or_uint() ? simplify(cast<int64_t>(value)) : Expr();
    return simple.as<IntImm>() ? std::optional(simple.as<IntImm>()->value) : std::nullopt;
}

class AtEstimates : public IRMutator {
    std::set<std::string> within;  // An estimate may be written in terms of another, or of itself.

    using IRMutator::visit;
    Expr visit(const Variable *var) override {
        const Parameter &param = var->param;
        Expr estimate = param.defined() && !param.is_buffer() ? param.estimate() : Expr();
        for (int i = 0; param.defined() && param.is_buffer() && i < param.dimensions(); i++) {
            if (ends_with(var->name, ".min." + std::to_string(i))) estimate = param.min_constraint_estimate(i);
            if (ends_with(var->name, ".extent." + std::to_string(i))) estimate = param.extent_constraint_estimate(i);
        }
        if (!estimate.defined() || !within.insert(var->name).second) return var;
        estimate = cast(var->type, mutate(estimate));
        within.erase(var->name);
        return estimate;
    }
};

inline std::optional<int64_t> estimated(const Expr &value) {
    return value.defined() ? constant(AtEstimates().mutate(value)) : std::nullopt;
}

// Each end is a number or unbounded, so that a long pipeline builds up no long expressions.
inline Interval settled(const Interval &span) {
    auto end = [](bool is_bounded, const Expr &value, const Expr &unbounded) {
        const std::optional<int64_t> number = is_bounded ? estimated(value) : std::nullopt;
        return number && Int(32).can_represent(*number) ? Expr(int(*number)) : unbounded;
    };
    return {end(span.has_lower_bound(), span.min, Interval::neg_inf()), end(span.has_upper_bound(), span.max, Interval::pos_inf())};
}

class Extents {
    std::map<std::string, std::vector<Interval>> regions;

    void need(const std::string &func, size_t dimension, const Interval &span) {
        std::vector<Interval> &region = regions[func];
        region.resize(std::max(region.size(), dimension + 1), Interval::nothing());
        region[dimension].include(settled(span));
        region[dimension] = settled(region[dimension]);
    }

    Interval needed(const std::string &func, size_t dimension) const {
        const auto found = regions.find(func);
        const bool is_known = found != regions.end() && dimension < found->second.size() && !found->second[dimension].is_empty();
        return is_known ? found->second[dimension] : Interval::everything();
    }

    void pass_on(const Function &func, const Definition &stage, const FuncValueBounds &values) {
        Scope<Interval> scope;
        for (size_t i = 0; i < func.args().size(); i++) scope.push(func.args()[i], needed(func.name(), i));
        for (const ReductionVariable &rvar : stage.schedule().rvars()) scope.push(rvar.var, settled({rvar.min, rvar.min + rvar.extent - 1}));
        for (const Expr &expression : expressions_of(stage)) {
            for (const auto &[callee, box] : boxes_required(AtEstimates().mutate(expression), scope, values)) {
                for (size_t i = 0; i < box.size(); i++) need(callee, i, box[i]);
            }
        }
        for (size_t i = 0; i < stage.args().size(); i++) need(func.name(), i, bounds_of_expr_in_scope(stage.args()[i], scope, values));
    }

public:
    explicit Extents(const Pipeline &pipeline) {
        const std::vector<Function> outputs = outputs_of(pipeline), funcs = funcs_of(pipeline);
        const std::map<std::string, Function> environment = build_environment(outputs);
        const FuncValueBounds values = compute_function_value_bounds(topological_order(outputs, environment), environment);
        for (const Function &output : outputs) {
            for (size_t i = 0; i < output.args().size(); i++) {
                Interval span = Interval::everything();
                for (const auto *bounds : {&output.schedule().estimates(), &output.schedule().bounds()}) {
                    for (const Bound &bound : *bounds) {
                        if (bound.var == output.args()[i] && bound.min.defined() && bound.extent.defined()) span = {bound.min, bound.min + bound.extent - 1};
                    }
                }
                need(output.name(), i, span);
            }
        }
        for (auto func = funcs.rbegin(); func != funcs.rend(); func++) {
            const std::vector<Definition> stages = stages_of(*func);
            for (auto stage = stages.rbegin(); stage != stages.rend(); stage++) pass_on(*func, *stage, values);
        }
    }

    std::optional<int64_t> of(const Function &func, size_t dimension) const {
        const Interval span = needed(func.name(), dimension);
        return span.is_bounded() ? constant(cast<int64_t>(span.max) - span.min + 1) : std::nullopt;
    }
};

}  // namespace halide_tune
