// In which other orders an update may take its steps, and give the same result up to rounding.
//
// Halide's own test can't be used: it calls a minimum that carries a label commutative, which it is not at a tie.
#pragma once
#include "accesses.h"
#include "extrema.h"

namespace halide_tune {

class Order {
    const Function &func;
    const bool is_strict;
    std::map<Expr, bool, ExprCompare> known;
    // Of the value that is being matched.
    int index = 0;
    std::string operation;

    bool reads_itself(const Expr &value) {
        if (!known.count(value)) {
            Sources sources;
            sources.include(value);
            known[value] = sources.names.count(func.name());
        }
        return known[value];
    }

    // Whether it is the old value, joined to terms that don't depend on that by one commutative operation.
    bool commutes(const Expr &value) {
        if (const Add *op = value.as<Add>()) return joins("+", op->a, op->b);
        if (const Sub *op = value.as<Sub>()) return !reads_itself(op->b) && joins("+", op->a, op->b);
        if (const Mul *op = value.as<Mul>()) return joins("*", op->a, op->b);
        if (const And *op = value.as<And>()) return joins("and", op->a, op->b);
        if (const Or *op = value.as<Or>()) return joins("or", op->a, op->b);
        // Which of a NaN and a number they keep depends on which comes first.
        const bool has_nans = is_strict && value.type().is_float();
        if (const Min *op = value.as<Min>()) return !has_nans && joins("min", op->a, op->b);
        if (const Max *op = value.as<Max>()) return !has_nans && joins("max", op->a, op->b);
        const Expr extremum = as_plain_extremum(func, value);
        if (const Min *op = extremum.as<Min>()) return joins("min or NaN", op->a, op->b);
        if (const Max *op = extremum.as<Max>()) return joins("max or NaN", op->a, op->b);
        if (const Select *op = value.as<Select>()) return !reads_itself(op->condition) && commutes(op->true_value) && commutes(op->false_value);
        const Call *call = value.as<Call>();
        if (call && call->call_type == Call::Halide) return call->name == func.name() && call->value_index == index;
        const bool is_bitwise = Call::as_intrinsic(value, {Call::bitwise_and, Call::bitwise_or, Call::bitwise_xor});
        const bool saturates_upwards = Call::as_intrinsic(value, {Call::saturating_add}) && value.type().is_uint();
        return (is_bitwise || saturates_upwards) && joins(call->name, call->args[0], call->args[1]);
    }

    bool joins(const std::string &name, const Expr &a, const Expr &b) {
        if (operation.empty()) operation = name;
        return operation == name && reads_itself(a) != reads_itself(b) && commutes(reads_itself(a) ? a : b);
    }

public:
    Order(const Function &func, bool is_strict) : func(func), is_strict(is_strict) {}

    // One of the values of Order in ir/model.py.
    std::string of(const Definition &stage) {
        if (stage.schedule().rvars().empty()) return "any";
        bool is_any = !reads_itself(stage.predicate()), has_floats = false;
        for (const Expr &arg : stage.args()) is_any &= !reads_itself(arg);
        if (!is_any || !accumulates(func, stage)) return "fixed";
        for (index = 0; index < int(stage.values().size()); index++) {
            operation.clear();
            is_any &= commutes(substitute_in_all_lets(stage.values()[index]));
            has_floats |= stage.values()[index].type().is_float();
        }
        // A group that its predicate leaves empty would take part with the identity's label.
        const bool may_group = is_const_one(stage.predicate()) && !(is_strict && has_floats);
        return is_any ? "any" : may_group ? "grouping" : "fixed";
    }
};

}  // namespace halide_tune
