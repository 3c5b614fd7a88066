// Makes every estimate a plain number of the right type, which is all that the autoschedulers and the metadata take.
#pragma once
#include "extents.h"

namespace halide_tune {

inline std::vector<Parameter> inputs_of(const Pipeline &pipeline) {
    std::vector<Parameter> inputs;
    for (const InferredArgument &input : infer_arguments(Stmt(), outputs_of(pipeline))) {
        if (input.param.defined()) inputs.push_back(input.param);
    }
    return inputs;
}

// Undefined if it rests on something that has no estimate.
inline Expr as_number(const Expr &estimate, const Type &type = Int(32)) {
    const Expr value = estimate.defined() ? simplify(cast(type, AtEstimates().mutate(estimate))) : Expr();
    return value.defined() && is_const(value) ? value : Expr();
}

inline void settle(Parameter argument) {
    if (!argument.is_buffer() && !argument.type().is_handle()) argument.set_estimate(as_number(argument.estimate(), argument.type()));
    for (int i = 0; argument.is_buffer() && i < argument.dimensions(); i++) {
        argument.set_min_constraint_estimate(i, as_number(argument.min_constraint_estimate(i)));
        argument.set_extent_constraint_estimate(i, as_number(argument.extent_constraint_estimate(i)));
    }
}

// set_bounds() gives an output's buffer its estimates, but autoschedulers look only at the Func's.
inline void settle_estimates(const Pipeline &pipeline) {
    for (const Parameter &input : inputs_of(pipeline)) settle(input);
    for (Function func : funcs_of(pipeline)) {
        for (Bound &estimate : func.schedule().estimates()) estimate.min = as_number(estimate.min), estimate.extent = as_number(estimate.extent);
    }
    for (Function output : outputs_of(pipeline)) {
        for (const Parameter &buffer : output.output_buffers()) settle(buffer);
        const Parameter &buffer = output.output_buffers()[0];
        std::vector<Bound> &estimates = output.schedule().estimates();
        estimates.clear();
        for (int i = 0; i < buffer.dimensions(); i++) {
            const Expr min = buffer.min_constraint_estimate(i), extent = buffer.extent_constraint_estimate(i);
            if (min.defined() && extent.defined()) estimates.push_back({output.args()[i], min, extent, Expr(), Expr()});
        }
    }
}

}  // namespace halide_tune
