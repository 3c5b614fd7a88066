// Where a stage reads: each call, with its coordinates as linear forms where they are such.
#pragma once
#include "commands.h"
#include "json.h"

namespace halide_tune {

struct Linear {
    std::map<std::string, int64_t> terms;
    int64_t offset = 0;

    // False if the value is not linear.
    bool add(const Expr &value, int64_t scale) {
        if (const IntImm *number = value.as<IntImm>()) return offset += scale * number->value, true;
        if (const Variable *var = value.as<Variable>()) return terms[var->name] += scale, true;
        if (const Add *sum = value.as<Add>()) return add(sum->a, scale) && add(sum->b, scale);
        if (const Sub *difference = value.as<Sub>()) return add(difference->a, scale) && add(difference->b, -scale);
        if (const Mul *product = value.as<Mul>()) {
            if (const IntImm *number = product->b.as<IntImm>()) return add(product->a, scale * number->value);
            if (const IntImm *number = product->a.as<IntImm>()) return add(product->b, scale * number->value);
        }
        const Call *hint = Call::as_intrinsic(value, {Call::likely, Call::likely_if_innermost});
        return hint && add(hint->args[0], scale);
    }
};

inline json::Json write_coordinate(Expr value) {
    const Max *upper = value.as<Max>();
    const Min *lower = upper ? upper->a.as<Min>() : nullptr;
    if (lower) value = Expr(lower->a);
    int64_t divisor = 1;
    if (const Div *quotient = value.as<Div>(); quotient && quotient->b.as<IntImm>()) {
        divisor = quotient->b.as<IntImm>()->value;
        value = Expr(quotient->a);
    }
    Linear linear;
    if (!linear.add(value, 1)) return "null";
    return json::object({
        {"terms", json::list(linear.terms, [](const auto &term) { return json::list({json::text(term.first), json::number(term.second)}); })},
        {"offset", json::number(linear.offset)},
        {"divisor", json::number(divisor)},
        {"clamped", json::truth(lower)},
    });
}

class Accesses : public IRGraphVisitor {
    using IRGraphVisitor::visit;
    void visit(const Call *call) override {
        IRGraphVisitor::visit(call);
        if (call->call_type != Call::Halide && call->call_type != Call::Image) return;
        found.push_back(json::object({
            {"source", json::text(call->name)},
            {"is_func", json::truth(call->call_type == Call::Halide)},
            {"coordinates", json::list(call->args, write_coordinate)},
        }));
    }

public:
    std::vector<json::Json> found;

    explicit Accesses(const Definition &stage) {
        std::vector<Expr> expressions = expressions_of(stage);
        for (Expr &one : expressions) include(one = substitute_in_all_lets(one));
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
