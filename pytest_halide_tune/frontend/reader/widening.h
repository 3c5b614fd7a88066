// Has a pipeline compute in float64, and give that. How far its outputs then move is how much it rounds.
#pragma once
#include "domains.h"

#include <random>

namespace halide_tune {

inline Type widened(const Type &type) { return type.is_float() ? Float(64) : type; }

class Widen : public IRMutator {
    std::set<std::string> lets;

    using IRMutator::visit;
    Expr visit(const FloatImm *op) override { return FloatImm::make(Float(64), op->value); }
    Expr visit(const Cast *op) override { return cast(widened(op->type), mutate(op->value)); }
    Expr visit(const Let *op) override { return lets.insert(op->name), IRMutator::visit(op); }
    Expr visit(const Variable *op) override {
        return lets.count(op->name) ? Variable::make(widened(op->type), op->name) : cast(widened(op->type), Expr(op));
    }
    Expr visit(const Reinterpret *op) override {
        return cast(widened(op->type), Reinterpret::make(op->type, cast(op->value.type(), mutate(op->value))));
    }
    Expr visit(const Call *op) override {
        const bool is_libm = op->call_type == Call::PureExtern && is_function(op, {"sqrt", "sin", "cos", "tan", "exp", "log", "pow", "floor", "ceil", "trunc"});
        const bool takes_any_float = op->call_type == Call::Halide || is_function(op, {"abs", "round", "likely", "undef", "mux"}) || op->name.rfind("strict_", 0) == 0;
        std::vector<Expr> args;
        for (const Expr &arg : op->args) args.push_back(is_libm || takes_any_float ? mutate(arg) : cast(arg.type(), mutate(arg)));
        const std::string name = is_libm ? op->name.substr(0, op->name.rfind("_f")) + "_f64" : op->name;
        const Type type = is_libm || takes_any_float ? widened(op->type) : op->type;
        return cast(widened(op->type), Call::make(type, name, args, op->call_type, op->func, op->value_index, op->image, op->param));
    }
};

// Halide has no call that changes a defined Func's types.
inline void widen(const Pipeline &pipeline) {
    for (auto [name, func] : build_environment(outputs_of(pipeline))) {
        Widen mutator;
        func.mutate(&mutator);
        for (Type &type : const_cast<std::vector<Type> &>(func.output_types())) type = widened(type);
        for (Parameter &buffer : const_cast<std::vector<Parameter> &>(func.output_buffers())) {
            const Parameter narrow = buffer;
            buffer = Parameter(widened(narrow.type()), true, narrow.dimensions(), narrow.name());
            for (int i = 0; i < narrow.dimensions(); i++) buffer.set_stride_constraint(i, narrow.stride_constraint(i));
        }
    }
}

// Monte Carlo arithmetic: each operation whose result float32 can't hold is given an error of about float32's size, the
// same at every pixel. A negative seed gives the opposite errors, so a tie that rounding decides falls both ways.
class Perturb : public IRGraphMutator {
    static constexpr double error = 32 * 0x1p-24;
    std::mt19937 random;
    const int sign;

    static bool is_operation(const Expr &value) {
        const Call *call = value.as<Call>();
        const bool is_libm = call && is_function(call, {"sqrt", "sin", "cos", "tan", "exp", "log", "pow"});
        return value.type().is_float() && (is_libm || value.as<Add>() || value.as<Sub>() || value.as<Mul>() || value.as<Div>());
    }

public:
    std::string func;

    explicit Perturb(int seed) : random(std::abs(seed)), sign(seed < 0 ? -1 : 1) {}

    using IRGraphMutator::mutate;
    Expr mutate(const Expr &value) override {
        if (!value.defined() || expr_replacements.count(value)) return IRGraphMutator::mutate(value);
        const Expr result = IRGraphMutator::mutate(value);
        Sources sources;
        if (is_operation(value)) sources.include(value);
        // The same error in every step of a sum would add up as rounding does not.
        if (!is_operation(value) || sources.names.count(func)) return result;
        const std::string name = unique_name('t');
        const Expr exact = Variable::make(Float(64), name);
        const Expr fits = (reinterpret(UInt(64), exact) & make_const(UInt(64), (1 << 29) - 1)) == make_zero(UInt(64));
        const Expr factor(1 + sign * error * std::normal_distribution<>()(random));
        return expr_replacements[value] = Let::make(name, result, select(fits, exact, exact * factor));
    }
};

inline void perturb(const Pipeline &pipeline, int seed) {
    Perturb mutator(seed);
    for (Function func : funcs_of(pipeline)) {
        mutator.func = func.name();
        for (Definition stage : stages_of(func)) stage.mutate(&mutator);
    }
}

}  // namespace halide_tune
