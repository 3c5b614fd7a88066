// Which data a stage is defined on: whether it rounds, and which of its sources must keep to their usual values.
#pragma once
#include "commands.h"

#include <cmath>

namespace halide_tune {

inline bool is_function(const Call *call, std::initializer_list<const char *> names) {
    const std::string stem = call->name.substr(0, call->name.rfind("_f"));
    return call->call_type != Call::Halide && std::find(names.begin(), names.end(), stem) != names.end();
}

// Halide's own bounds don't know that a square is positive, and take exponential time on shared expressions.
class Ranges {
public:
    struct Range {
        double low = -INFINITY, high = INFINITY;
    };

    // Producers first.
    void add(const Function &func) {
        Range all{0, 0};
        for (const Definition &stage : stages_of(func)) {
            for (const Expr &value : stage.values()) all = either(all, of(substitute_in_all_lets(value)));
            // An update may add to it any number of times.
            if (func.has_update_definition()) all = {all.low < 0 ? -INFINITY : 0, INFINITY};
            if (!stage.is_init() && all.low < funcs[func.name()].low) all = {};
            funcs[func.name()] = all;
        }
    }

    Range of(const Expr &value) {
        if (!known.count(value)) {
            const Type type = value.type();
            const Range found = compute(value), whole = of(type);
            known[value] = found.low >= whole.low && found.high <= whole.high ? found : whole;
        }
        return known[value];
    }

    static Range of(const Type &type) {
        const double count = std::ldexp(1, type.bits());
        return type.is_uint() ? Range{0, count - 1} : type.is_int() ? Range{-count / 2, count / 2 - 1} : Range{};
    }

private:
    std::map<std::string, Range> funcs;
    std::map<Expr, Range, ExprCompare> known;

    static Range either(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

    static Range product(Range a, Range b) {
        auto times = [](double p, double q) { return p == 0 || q == 0 ? 0 : p * q; };
        const auto corners = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)};
        return {std::min(corners), std::max(corners)};
    }

    Range compute(const Expr &value) {
        if (const FloatImm *op = value.as<FloatImm>()) return {op->value, op->value};
        if (const IntImm *op = value.as<IntImm>()) return {double(op->value), double(op->value)};
        if (const UIntImm *op = value.as<UIntImm>()) return {double(op->value), double(op->value)};
        if (const Cast *op = value.as<Cast>()) return of(op->value);
        if (const Add *op = value.as<Add>()) return {of(op->a).low + of(op->b).low, of(op->a).high + of(op->b).high};
        if (const Sub *op = value.as<Sub>()) return {of(op->a).low - of(op->b).high, of(op->a).high - of(op->b).low};
        if (const Min *op = value.as<Min>()) return {std::min(of(op->a).low, of(op->b).low), std::min(of(op->a).high, of(op->b).high)};
        if (const Max *op = value.as<Max>()) return {std::max(of(op->a).low, of(op->b).low), std::max(of(op->a).high, of(op->b).high)};
        if (const Select *op = value.as<Select>()) return either(of(op->true_value), of(op->false_value));
        if (const Div *op = value.as<Div>(); op && of(op->b).low > 0) return product(of(op->a), {1 / of(op->b).high, 1 / of(op->b).low});
        if (const Mod *op = value.as<Mod>(); op && of(op->b).low > 0 && !op->type.is_float()) return {0, of(op->b).high - 1};
        if (const Mul *op = value.as<Mul>()) {
            const Range found = product(of(op->a), of(op->b));
            return graph_equal(op->a, op->b) ? Range{std::max(found.low, 0.0), found.high} : found;
        }
        const Call *call = value.as<Call>();
        if (call && call->call_type == Call::Halide) return funcs[call->name];
        if (call && is_function(call, {"abs", "absd", "sqrt", "exp"})) return {0, INFINITY};
        if (call && is_function(call, {"likely", "round", "floor", "ceil"})) return {std::floor(of(call->args[0]).low), std::ceil(of(call->args[0]).high)};
        return {};
    }
};

class Sources : public IRGraphVisitor {
    using IRGraphVisitor::visit;
    void visit(const Call *call) override {
        IRGraphVisitor::visit(call);
        if (call->call_type == Call::Halide || call->call_type == Call::Image) names.insert(call->name);
    }
    void visit(const Variable *var) override {
        if (var->param.defined() && !var->param.is_buffer()) names.insert(var->name);
    }

public:
    using IRGraphVisitor::include;
    std::set<std::string> names;
};

// It only fetches a float, or chooses among some. So a maximum's ties fall the same way under every schedule.
inline bool is_exact(const Expr &value) {
    const Call *call = value.as<Call>();
    const bool fetches = call && (call->call_type == Call::Halide || call->call_type == Call::Image);
    return fetches || value.as<FloatImm>() || value.as<Variable>() || value.as<Min>() || value.as<Max>() || value.as<Select>() ||
           Call::as_intrinsic(value, {Call::abs, Call::likely, Call::likely_if_innermost});
}

class Domain : public IRGraphVisitor {
    Ranges &ranges;

    void include(const Expr &value) override {
        rounds |= value.type().is_float() && !is_exact(value);
        IRGraphVisitor::include(value);
    }

    using IRGraphVisitor::include, IRGraphVisitor::visit;
    void visit(const Call *call) override {
        IRGraphVisitor::visit(call);
        const bool takes_no_negative = is_function(call, {"sqrt", "log", "pow", "fast_inverse_sqrt"}) && ranges.of(call->args[0]).low < 0;
        const bool is_partial = is_function(call, {"asin", "acos", "acosh", "atanh", "lerp", "mux", "unsafe_promise_clamped"});
        const bool is_lookup = call->call_type == Call::Halide || call->call_type == Call::Image;
        if (takes_no_negative || is_partial || is_lookup) {
            for (const Expr &argument : call->args) confined.include(argument);
        }
    }
    void visit(const Variable *var) override {
        if (var->param.defined() && !var->param.is_buffer()) scalars.insert(var->name);
    }
    void visit(const Reinterpret *op) override { IRGraphVisitor::visit(op), confined.include(op->value); }
    void visit(const Cast *op) override {
        IRGraphVisitor::visit(op);
        // A float that its type can't hold wraps or saturates, as the schedule happens to have it.
        if (!op->value.type().is_float() || op->type.is_float() || (op->type.is_int() && op->type.bits() >= 32)) return;
        const Ranges::Range range = ranges.of(op->value), held = Ranges::of(op->type);
        if (!(range.low > held.low - 1 && range.high < held.high + 1)) confined.include(op->value);
    }

public:
    bool rounds = false;
    Sources confined;
    std::set<std::string> scalars;

    Domain(const Definition &stage, Ranges &ranges) : ranges(ranges) {
        std::vector<Expr> expressions = expressions_of(stage);
        for (Expr &expression : expressions) include(expression = substitute_in_all_lets(expression));
        for (size_t i = 0; i < stage.args().size(); i++) confined.include(expressions[i]);
        for (const ReductionVariable &rvar : stage.schedule().rvars()) confined.include(rvar.min), confined.include(rvar.extent);
    }
};

}  // namespace halide_tune
