// A definition as text in which any edit shows. Halide's printer drops a Tuple's index, and a float's seventh decimal.
#pragma once
#include "commands.h"

#include <cstring>
#include <sstream>

namespace halide_tune {

class FullPrinter : public IRPrinter {
    using IRPrinter::visit;
    void visit(const Call *op) override {
        IRPrinter::visit(op);
        if (op->call_type == Call::Halide && op->func.defined() && Function(op->func).outputs() > 1) stream << "[" << op->value_index << "]";
    }

    // With the fewest digits that give the same number.
    void visit(const FloatImm *op) override {
        char digits[32];
        for (int count = 6; count <= 17; count++) {
            snprintf(digits, sizeof digits, "%.*g", count, op->value);
            const double read = strtod(digits, nullptr);
            if (op->type.bits() == 64 ? read == op->value : float(read) == float(op->value)) break;
        }
        stream << digits << (strpbrk(digits, ".ein") ? "" : ".0") << (op->type.bits() == 64 ? "" : op->type.bits() == 32 ? "f" : "h");
    }

public:
    using IRPrinter::IRPrinter;
};

// All but the Func's name.
inline std::string equation(const Definition &stage) {
    std::ostringstream out;
    auto print = [&](const char *before, const std::vector<Expr> &all) {
        for (size_t i = 0; i < all.size(); i++) out << (i ? ", " : before), FullPrinter(out).print(all[i]);
    };
    out << "(", print("", stage.args()), out << ")";
    print(" = ", stage.values());
    for (const ReductionVariable &rvar : stage.schedule().rvars()) {
        print(", over ", {rvar.extent}), out << " of " << rvar.var;
        if (!is_const_zero(rvar.min)) print(" from ", {rvar.min});
    }
    if (stage.predicate().defined() && !is_const_one(stage.predicate())) print(", where ", {stage.predicate()});
    return out.str();
}

}  // namespace halide_tune
