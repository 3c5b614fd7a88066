// Roughly how much arithmetic a stage does for one value, in additions. Loads are left out.
#pragma once
#include "domains.h"

namespace halide_tune {

class Operations : public IRGraphVisitor {
    std::set<Expr, ExprCompare> seen;

    using IRGraphVisitor::include;
    void include(const Expr &value) override {
        const Call *call = value.as<Call>();
        const bool is_load = call && (call->call_type == Call::Halide || call->call_type == Call::Image);
        if (is_load && std::any_of(call->args.begin(), call->args.end(), is_clamp) && seen.insert(value).second) count += 3;
        if (is_load || is_const(value) || value.as<Variable>() || !seen.insert(value).second) return;
        count += call ? cost(call) : value.as<Div>() || value.as<Mod>() ? 4 : 1;
        IRGraphVisitor::include(value);
    }

    static bool is_clamp(const Expr &value) { return value.as<Min>() || value.as<Max>(); }

    // Halide has vector forms of a few functions, and calls the C library for each lane of the others.
    static int cost(const Call *call) {
        if (is_function(call, {"exp", "log", "pow"})) return 30;
        if (is_function(call, {"sqrt", "floor", "ceil", "round", "trunc", "fast_inverse", "fast_inverse_sqrt"})) return 4;
        return call->is_extern() ? 100 : 1;
    }

public:
    int64_t count = 0;

    explicit Operations(const Definition &stage) {
        for (const Expr &value : stage.values()) include(substitute_in_all_lets(value));
    }
};

// The sum of the widths of the operations on loaded values. Casts are free, and the arithmetic of addresses too.
class Arithmetic : public IRGraphVisitor {
    std::map<Expr, bool, ExprCompare> is_loaded;
    bool found = false;

    using IRGraphVisitor::include;
    void include(const Expr &value) override {
        const Call *call = value.as<Call>();
        const bool before = found;
        if (is_loaded.count(value)) found = is_loaded[value];
        else if (!(found = call && (call->call_type == Call::Halide || call->call_type == Call::Image))) {
            value.accept(this);
            if (found && !value.as<Cast>() && !value.as<Reinterpret>()) bits += std::max(8, value.type().bits());
        }
        is_loaded[value] = found;
        found |= before;
    }

public:
    int64_t bits = 0;

    explicit Arithmetic(const Definition &stage) {
        for (const Expr &value : stage.values()) include(substitute_in_all_lets(value));
    }
};

}  // namespace halide_tune
