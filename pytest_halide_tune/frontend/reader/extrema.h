// A maximum or minimum that keeps NaNs, as PyTorch writes it: select(m > v || is_nan(m), m, v).
//
// It is associative and commutative, but Halide can't prove that, and so refuses to rfactor it.
#pragma once
#include "commands.h"

namespace halide_tune {

inline Expr keeping_nans(bool is_max, const Expr &old, const Expr &term) {
    return select((is_max ? old > term : old < term) || is_nan(old), old, term);
}

// The same update as a plain min or max. Undefined if it has another form.
inline Expr as_plain_extremum(const Function &func, const Expr &value) {
    const Select *op = value.as<Select>();
    const Call *old = op ? op->true_value.as<Call>() : nullptr;
    if (!old || old->call_type != Call::Halide || old->name != func.name() || !value.type().is_float()) return Expr();
    for (const bool is_max : {true, false}) {
        const Expr usual = keeping_nans(is_max, op->true_value, op->false_value).as<Select>()->condition;
        // Python's | is bitwise.
        const Expr bitwise = usual.as<Or>()->a | usual.as<Or>()->b;
        if (graph_equal(op->condition, usual) || graph_equal(op->condition, bitwise)) {
            return is_max ? Max::make(op->true_value, op->false_value) : Min::make(op->true_value, op->false_value);
        }
    }
    return Expr();
}

// Halide factors the plain form, and then both the partial results and their total get the original form back.
inline Func rfactor_keeping_nans(Func func, int update, const RVar &kept, const Var &var) {
    auto value_of = [](const Func &func, int update) -> Expr & { return func.function().update(update).values()[0]; };
    const Expr plain = as_plain_extremum(func.function(), substitute_in_all_lets(value_of(func, update)));
    if (!plain.defined() || func.outputs() > 1) return func.update(update).rfactor(kept, var);
    value_of(func, update) = plain;
    Func partials = func.update(update).rfactor(kept, var);
    for (Expr *value : {&value_of(func, update), &value_of(partials, 0)}) {
        const Expr joined = substitute_in_all_lets(*value);
        if (const Max *op = joined.as<Max>()) *value = keeping_nans(true, op->a, op->b);
        else if (const Min *op = joined.as<Min>()) *value = keeping_nans(false, op->a, op->b);
        else throw std::invalid_argument("rfactor has rewritten the update of " + func.name());
    }
    return partials;
}

}  // namespace halide_tune
