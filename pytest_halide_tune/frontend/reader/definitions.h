// A digest of what a pipeline computes. No schedule is in it, and no name but those of the arguments.
#pragma once
#include "commands.h"

#include <cstring>
#include <sstream>

namespace halide_tune {

class Definitions : IRMutator {
public:
    std::string of(const Function &func) {
        if (func.name() == current) return "itself";
        if (!funcs.count(func.name())) {
            const auto outer = std::tuple(current, variables, nodes);
            current = func.name();
            std::string all = func.extern_function_name();
            for (const Type &type : func.output_types()) all += printed(type);
            for (const Definition &stage : stages_of(func)) all += "\n" + of(func, stage);
            for (const ExternFuncArgument &argument : func.extern_arguments()) {
                all += " " + (argument.is_func()     ? of(Function(argument.func))
                              : argument.is_expr()   ? of(argument.expr)
                              : argument.is_buffer() ? of(argument.buffer)
                                                : argument.image_param.name());
            }
            funcs[func.name()] = digest(all);
            std::tie(current, variables, nodes) = outer;
        }
        return funcs[func.name()];
    }

    // FNV-1a, of 128 bits.
    static std::string digest(const std::string &bytes) {
        __uint128_t hash = __uint128_t(0x6c62272e07bb0142) << 64 | 0x62b821756295c58d;
        for (unsigned char byte : bytes) hash = (hash ^ byte) * (__uint128_t(1) << 88 | 0x13b);
        char digits[33];
        snprintf(digits, sizeof digits, "%016llx%016llx", (unsigned long long)(hash >> 64), (unsigned long long)hash);
        return digits;
    }

private:
    std::string current;
    std::map<std::string, std::string> funcs, buffers, variables;
    std::map<Expr, Expr, ExprCompare> nodes;

    template <typename Value> static std::string printed(const Value &value) {
        std::ostringstream out;
        out << value;
        return out.str();
    }

    std::string of(const Function &func, const Definition &stage) {
        variables.clear(), nodes.clear();
        const std::vector<ReductionVariable> &rvars = stage.schedule().rvars();
        for (size_t i = 0; i < func.args().size(); i++) variables[func.args()[i]] = "var " + std::to_string(i);
        for (size_t i = 0; i < rvars.size(); i++) variables[rvars[i].var] = "rvar " + std::to_string(i);
        std::string all;
        for (const Expr &expression : expressions_of(stage)) all += of(expression);
        for (const ReductionVariable &rvar : rvars) all += " over " + of(rvar.min) + of(rvar.extent);
        return all;
    }

    std::string of(const Expr &value) { return printed(mutate(substitute_in_all_lets(value))); }

    std::string of(const Buffer<> &buffer) {
        if (!buffers.count(buffer.name())) {
            std::string all = printed(buffer.type());
            for (int i = 0; i < buffer.dimensions(); i++) all += " " + printed(buffer.dim(i).min()) + " " + printed(buffer.dim(i).extent());
            if (buffer.data()) buffer.for_each_element([&](const int *at) { all.append((const char *)buffer.raw_buffer()->address_of(at), buffer.type().bytes()); });
            buffers[buffer.name()] = digest(all);
        }
        return buffers[buffer.name()];
    }

    // Each node becomes a variable that is named by its digest, so one that is shared is read once.
    using IRMutator::mutate;
    Expr mutate(const Expr &value) override {
        if (!value.defined()) return value;
        if (!nodes.count(value)) {
            const std::string text = printed(value.type()) + " " + spelled(value);
            nodes[value] = Variable::make(value.type(), digest(text));
        }
        return nodes[value];
    }

    std::string spelled(const Expr &value) {
        if (const FloatImm *op = value.as<FloatImm>()) return std::string((const char *)&op->value, sizeof op->value);
        if (const Variable *op = value.as<Variable>()) {
            if (op->image.defined()) return of(op->image) + op->name.substr(std::min(op->name.size(), op->image.name().size()));
            return !op->param.defined() && variables.count(op->name) ? variables[op->name] : op->name;
        }
        const Call *call = value.as<Call>();
        if (!call) return printed(IRMutator::mutate(value));
        std::string text = call->func.defined() ? of(Function(call->func)) + printed(call->value_index) : call->image.defined() ? of(call->image) : call->name;
        for (const Expr &arg : call->args) text += " " + printed(mutate(arg));
        return text;
    }
};

inline std::string digest_of_definitions(const Pipeline &pipeline) {
    Definitions definitions;
    std::string all;
    for (const Function &output : outputs_of(pipeline)) all += definitions.of(output);
    return Definitions::digest(all);
}

}  // namespace halide_tune
