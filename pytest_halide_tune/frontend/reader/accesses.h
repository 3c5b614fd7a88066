// Where a stage reads: each call, with its coordinates as linear forms where they are such.
#pragma once
#include "domains.h"
#include "json.h"

#include <numeric>

namespace halide_tune {

// A sum of multiples of variables, and of something from `low` to `high`.
struct Linear {
    std::map<std::string, double> terms;
    double low = 0, high = 0;
    // It makes them all whole.
    int64_t divisor = 1;
    bool clamped = false, is_exact = true;

    // Adds value * scale / under. False if the value is neither linear nor small.
    bool add(const Expr &value, int64_t scale, int64_t under, Ranges &ranges) {
        auto part = [&](const Expr &term, int64_t times = 1) { return add(term, scale * times, under, ranges); };
        if (const Variable *var = value.as<Variable>()) return terms[var->name] += double(scale) / under, true;
        if (const Add *sum = value.as<Add>()) return part(sum->a) && part(sum->b);
        if (const Sub *difference = value.as<Sub>()) return part(difference->a) && part(difference->b, -1);
        if (const Mul *product = value.as<Mul>()) {
            if (const IntImm *number = product->b.as<IntImm>()) return part(product->a, number->value);
            if (const IntImm *number = product->a.as<IntImm>()) return part(product->b, number->value);
        }
        if (const Div *quotient = value.as<Div>(); quotient && quotient->b.as<IntImm>() && quotient->b.as<IntImm>()->value > 0) {
            under *= quotient->b.as<IntImm>()->value;
            return under <= INT32_MAX && (divisor = std::lcm(divisor, under)) <= INT32_MAX && part(quotient->a);
        }
        if (const Call *hint = Call::as_intrinsic(value, {Call::likely, Call::likely_if_innermost})) return part(hint->args[0]);
        if (Linear within = *this; unclamped(value).defined() && within.add(unclamped(value), scale, under, ranges) && within.terms != terms) {
            return *this = within, clamped = true;
        }
        const Ranges::Range range = ranges.of(value);
        const auto ends = {range.low * scale / under, range.high * scale / under};
        low += std::min(ends), high += std::max(ends), is_exact &= range.low == range.high;
        return range.high - range.low <= widest;
    }

private:
    static constexpr double widest = 256;

    static Expr unclamped(const Expr &value) {
        if (const Max *op = value.as<Max>()) return op->a;
        return value.as<Min>() ? value.as<Min>()->a : Expr();
    }
};

inline json::Json write_coordinate(const Expr &value, Ranges &ranges) {
    Linear linear;
    if (!linear.add(value, 1, 1, ranges) || (linear.terms.empty() && !linear.is_exact)) return "null";
    auto whole = [&](double part) { return json::number(std::llround(part * linear.divisor)); };
    return json::object({
        {"terms", json::list(linear.terms, [&](const auto &term) { return json::list({json::text(term.first), whole(term.second)}); })},
        {"offset", whole(linear.low)},
        {"divisor", json::number(linear.divisor)},
        {"clamped", json::truth(linear.clamped)},
        {"spread", whole(linear.high - linear.low)},
    });
}

class Accesses : public IRGraphVisitor {
    Ranges &ranges;

    using IRGraphVisitor::visit;
    void visit(const Call *call) override {
        IRGraphVisitor::visit(call);
        if (call->call_type != Call::Halide && call->call_type != Call::Image) return;
        found.push_back(json::object({
            {"source", json::text(call->name)},
            {"is_func", json::truth(call->call_type == Call::Halide)},
            {"coordinates", json::list(call->args, [&](const Expr &arg) { return write_coordinate(arg, ranges); })},
        }));
    }

public:
    std::vector<json::Json> found;

    Accesses(const Definition &stage, Ranges &ranges) : ranges(ranges) {
        std::vector<Expr> expressions = expressions_of(stage);
        for (Expr &expression : expressions) include(expression = substitute_in_all_lets(expression));
    }
};

// Whether it reads its own value, and only where it writes it.
inline bool accumulates(const Function &func, const Definition &stage) {
    struct : IRGraphVisitor {
        std::string name;
        std::vector<const Call *> calls;
        using IRGraphVisitor::visit;
        void visit(const Call *call) override {
            IRGraphVisitor::visit(call);
            if (call->call_type == Call::Halide && call->name == name) calls.push_back(call);
        }
    } own;
    own.name = func.name();
    std::vector<Expr> values = stage.values();
    for (Expr &value : values) (value = substitute_in_all_lets(value)).accept(&own);
    for (const Call *call : own.calls) {
        for (size_t i = 0; i < call->args.size(); i++) {
            if (!graph_equal(call->args[i], substitute_in_all_lets(stage.args()[i]))) return false;
        }
    }
    return !own.calls.empty();
}

}  // namespace halide_tune
