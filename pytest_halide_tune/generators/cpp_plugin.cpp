// Loaded into a generator program with -p, to do what its command line can't. The variable HALIDE_TUNE_REQUEST
// holds one line of tab-separated words for each request; cpp.py writes it. This is the only user of Halide's
// private C++ names, and needs -fno-access-control.
#include "Halide.h"

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

namespace {

using namespace Halide;
using namespace Halide::Internal;
using Words = std::vector<std::string>;

std::vector<Words> requests(const std::string &kind) {
    std::vector<Words> found;
    for (const std::string &line : split_string(get_env_variable("HALIDE_TUNE_REQUEST"), "\n")) {
        Words words = split_string(line, "\t");
        if (words[0] == kind) found.emplace_back(words.begin() + 1, words.end());
    }
    return found;
}

void describe_argument(std::ostream &out, const GIOBase &argument) {
    if (!argument.gio_types_defined()) out << "parameter\t" << argument.name() << ".type\ttext\t\n";
    if (!argument.dims_defined()) out << "parameter\t" << argument.name() << ".dim\tint\t\n";
    if (!argument.array_size_defined()) out << "parameter\t" << argument.name() << ".size\tint\t\n";
}

void describe(const std::string &file) {
    std::ofstream out(file);
    for (const std::string &name : GeneratorRegistry::enumerate()) {
        out << "generator\t" << name << "\n";
        AbstractGeneratorPtr made = GeneratorRegistry::create(name, GeneratorContext(get_host_target()));
        auto *generator = dynamic_cast<GeneratorBase *>(made.get());
        if (!generator) continue;
        GeneratorParamInfo &info = generator->param_info();
        generator->advance_phase(GeneratorBase::ConfigureCalled);  // Values can't be read any earlier.
        for (GeneratorParamBase *param : info.generator_params()) {
            if (param->is_synthetic_param() || param->name() == "target" || param->name() == "autoscheduler") continue;
            out << "parameter\t" << param->name() << "\t" << param->get_c_type() << "\t"
                << (param->is_looplevel_param() ? "" : param->get_default_value()) << "\n";
        }
        for (const auto *input : info.inputs()) describe_argument(out, *input);
        for (const auto *output : info.outputs()) describe_argument(out, *output);
    }
}

// The words are a generator, a target, and then each parameter's name and value.
void print_loop_nest(const Words &words) {
    AbstractGeneratorPtr generator = GeneratorRegistry::create(words[0], GeneratorContext(Target(words[1])));
    for (size_t i = 2; i + 1 < words.size(); i += 2) generator->set_generatorparam_value(words[i], words[i + 1]);
    generator->build_pipeline().print_loop_nest();
}

// The words are an argument's name, and then a scalar's value or each dimension's min and extent.
void set_estimate(const Pipeline &pipeline, const Words &words) {
    Region region;
    for (size_t i = 1; i + 1 < words.size(); i += 2) region.emplace_back(std::stoi(words[i]), std::stoi(words[i + 1]));
    std::vector<Function> outputs;
    for (Func output : pipeline.outputs()) {
        outputs.push_back(output.function());
        if (output.output_buffers()[0].name() == words[0]) output.set_estimates(region);
    }
    for (InferredArgument &input : infer_arguments(Stmt(), outputs)) {
        if (!input.param.defined() || input.arg.name != words[0]) continue;
        if (!input.param.is_buffer()) input.param.set_estimate(make_const(input.param.type(), std::stod(words[1])));
        for (size_t i = 0; i < region.size(); i++) {
            input.param.set_min_constraint_estimate(i, region[i].min);
            input.param.set_extent_constraint_estimate(i, region[i].extent);
        }
    }
}

void wrap_autoschedulers() {
    for (auto &entry : Pipeline::get_autoscheduler_map()) {
        entry.second = [real = entry.second](const Pipeline &pipeline, const Target &target,
                                             const AutoschedulerParams &params, AutoSchedulerResults *results) {
            std::cerr << "halide-tune: autoscheduling" << std::endl;
            for (const Words &words : requests("estimate")) set_estimate(pipeline, words);
            real(pipeline, target, params, results);
            std::ofstream(requests("schedule").at(0).at(0)) << results->schedule_source;
            std::cerr << "halide-tune: compiling" << std::endl;
        };
    }
}

const bool loaded = [] {
    for (const Words &words : requests("describe")) describe(words[0]);
    for (const Words &words : requests("loops")) print_loop_nest(words);
    if (requests("describe").size() + requests("loops").size()) std::_Exit(0);
    wrap_autoschedulers();
    return true;
}();

}  // namespace
