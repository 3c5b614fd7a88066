// Inside a C++ generator program: lists its generators, or runs one. This needs -fno-access-control.
#pragma once
#include "model.h"

#include <iostream>

namespace halide_tune {

inline Json write_parameters(const std::string &name) {
    std::vector<Json> found;
    auto add = [&](const std::string &parameter, const std::string &type, const std::string &literal) {
        found.push_back(list({text(parameter), text(type), text(literal)}));
    };
    auto add_open = [&](const GIOBase &argument) {
        add(argument.name(), "argument", "");
        if (!argument.gio_types_defined()) add(argument.name() + ".type", "text", "");
        if (!argument.dims_defined()) add(argument.name() + ".dim", "int", "");
        if (!argument.array_size_defined()) add(argument.name() + ".size", "int", "");
    };
    AbstractGeneratorPtr made = GeneratorRegistry::create(name, GeneratorContext(get_host_target()));
    if (auto *generator = dynamic_cast<GeneratorBase *>(made.get())) {
        GeneratorParamInfo &info = generator->param_info();
        generator->advance_phase(GeneratorBase::ConfigureCalled);  // Values can't be read any earlier.
        for (GeneratorParamBase *param : info.generator_params()) {
            if (param->is_synthetic_param() || param->name() == "target" || param->name() == "autoscheduler") continue;
            add(param->name(), param->get_c_type(), param->is_looplevel_param() ? "" : param->get_default_value());
        }
        for (const auto *input : info.inputs()) add_open(*input);
        for (const auto *output : info.outputs()) add_open(*output);
    }
    return list(found);
}

inline Json write_generators(const std::string &except) {
    json::Members generators;
    for (const std::string &name : GeneratorRegistry::enumerate()) {
        if (name != except) generators.emplace_back(name, write_parameters(name));
    }
    return object(generators);
}

// A generator that has been run.
struct Generated {
    Target target;
    AutoschedulerParams autoscheduler;
    AbstractGeneratorPtr generator;
    Pipeline pipeline;
    std::vector<Parameter> inputs;
    // By the names that the generator declares, which a Func does not always keep.
    std::vector<std::pair<std::string, Func>> outputs;

    Generated(const std::string &name, const std::string &target_text, const std::string &autoscheduler_name)
        : target(target_text), autoscheduler(autoscheduler_name) {
        for (const Words &pair : commands("autoscheduler_param")) autoscheduler.extra[pair[0]] = pair[1];
        generator = GeneratorRegistry::create(name, GeneratorContext(target, autoscheduler));
        for (const Words &pair : commands("param")) generator->set_generatorparam_value(pair[0], pair[1]);
        pipeline = generator->build_pipeline();
        for (const auto &argument : generator->arginfos()) {
            if (argument.dir == ArgInfoDirection::Input) {
                for (const Parameter &input : generator->input_parameter(argument.name)) inputs.push_back(input);
                continue;
            }
            const std::vector<Func> funcs = generator->output_func(argument.name);
            for (size_t i = 0; i < funcs.size(); i++) {
                outputs.emplace_back(argument.name + (funcs.size() > 1 ? "_" + std::to_string(i) : ""), funcs[i]);
            }
        }
    }

    // Halide's serialised form leaves out what an input demands, so that goes in as requirements. See python.py too.
    void serialize(const std::string &file) const {
        Pipeline with_inputs(pipeline.outputs());
        for (const Parameter &input : inputs) {
            std::vector<Expr> facts, words{Expr(input.name()), Expr(text(input.type())), input.dimensions()};
            if (input.is_buffer()) {
                facts = {input.host_alignment(), int(input.memory_type())};
                for (const BufferConstraint &dim : input.buffer_constraints()) {
                    facts.insert(facts.end(), {dim.min, dim.extent, dim.stride, dim.min_estimate, dim.extent_estimate});
                }
            } else {
                facts = {input.min_value(), input.max_value(), input.estimate(), input.default_value()};
            }
            for (const Expr &fact : facts) words.push_back(fact.defined() ? fact : Expr("none"));
            with_inputs.add_requirement(const_true(), words);
        }
        for (const auto &output : outputs) with_inputs.add_requirement(const_true(), output.first);
        std::ofstream out(file);
        for (const Pipeline &part : {pipeline, with_inputs}) {
            std::vector<uint8_t> bytes;
            serialize_pipeline(part, bytes);
            out.write((const char *)bytes.data(), bytes.size());
        }
    }

    // The words are an argument's name, and then a scalar's value or each dimension's min and extent.
    void set_estimate(const Words &words) {
        Region region;
        for (size_t i = 1; i + 1 < words.size(); i += 2) region.emplace_back(std::stoi(words[i]), std::stoi(words[i + 1]));
        for (auto &[name, func] : outputs) {
            if (words[0] == name || words[0] == name + ".0") func.set_estimates(region);
        }
        for (Parameter &input : inputs) {
            if (input.name() != words[0]) continue;
            if (!input.is_buffer()) input.set_estimate(make_const(input.type(), std::stod(words[1])));
            for (size_t i = 0; i < region.size(); i++) {
                input.set_min_constraint_estimate(i, region[i].min);
                input.set_extent_constraint_estimate(i, region[i].extent);
            }
        }
    }

    // What Halide's own command line would write.
    void compile(const std::string &function, const std::string &file) {
        std::vector<Argument> arguments;
        for (const Parameter &input : inputs) {
            arguments.emplace_back(input.name(), input.is_buffer() ? Argument::InputBuffer : Argument::InputScalar, input.type(),
                                   input.dimensions(), input.get_argument_estimates());
        }
        Module module = pipeline.compile_to_module(arguments, function, target, LinkageType::ExternalPlusMetadata);
        for (LoweredFunc &lowered : module.functions()) lowered.name_mangling = NameMangling::C;  // Whatever the target says.
        for (const auto &[name, func] : outputs) {
            for (int i = 0; i < func.outputs(); i++) {
                const std::string part = func.outputs() > 1 ? "." + std::to_string(i) : "";
                module.remap_metadata_name(func.name() + part, name + part);
            }
        }
        module.compile({{OutputFileType::object, file}});
    }
};

}  // namespace halide_tune
