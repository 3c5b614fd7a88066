// Loaded into a generator program with -p, to do what its command line can't. The variable HALIDE_TUNE_REQUEST
// names a file with one line of tab-separated words for each request; cpp.py writes it. This is the only user of
// Halide's private C++ names, and needs -fno-access-control.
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
    std::ifstream file(get_env_variable("HALIDE_TUNE_REQUEST"));
    for (std::string line; std::getline(file, line);) {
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

// The words are a generator, a target, an autoscheduler or nothing, and then each parameter's name and value.
Pipeline pipeline_of(const Words &words) {
    const GeneratorContext context(Target(words[1]), AutoschedulerParams(words.size() > 2 ? words[2] : ""));
    AbstractGeneratorPtr generator = GeneratorRegistry::create(words[0], context);
    for (size_t i = 3; i + 1 < words.size(); i += 2) generator->set_generatorparam_value(words[i], words[i + 1]);
    return generator->build_pipeline();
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

std::vector<Func> funcs_of(const Pipeline &pipeline) {
    std::vector<Function> outputs;
    for (const Func &output : pipeline.outputs()) outputs.push_back(output.function());
    std::map<std::string, Function> environment = build_environment(outputs);
    std::vector<Func> funcs;
    for (const std::string &name : topological_order(outputs, environment)) funcs.emplace_back(environment.at(name));
    return funcs;
}

void describe_definition(std::ostream &out, const Definition &definition) {
    out << "definition\t" << definition.args().size() << "\t";
    for (const Expr &coordinate : definition.args()) out << coordinate << "\t";
    for (const Expr &value : definition.values()) out << value << " ";
    for (const ReductionVariable &rvar : definition.schedule().rvars()) out << "\t" << rvar.var;
    out << "\n";
}

// The twin of dissect() in python_schedules.py. The loop nest goes to stderr.
void dissect(Pipeline pipeline, const std::string &file) {
    std::ofstream out(file);
    for (Func func : funcs_of(pipeline)) {
        bool is_output = false;
        for (const Func &output : pipeline.outputs()) is_output |= output.name() == func.name();
        int bits = 64;
        for (const Type &type : func.types()) bits = std::min(bits, type.bits());
        out << "func\t" << func.name() << "\t" << bits << "\t" << is_output << "\n";
        describe_definition(out, func.function().definition());
        for (const Definition &update : func.function().updates()) describe_definition(out, update);
        if (is_output) {
            for (Bound one : std::vector(func.function().schedule().estimates())) func.bound(one.var, one.min, one.extent);
        } else if (!ends_with(func.name(), "_im")) {
            func.compute_root();
        }
    }
    out.close();
    pipeline.print_loop_nest();
}

void inline_everywhere(const Pipeline &pipeline, const std::string &name) {
    std::vector<Func> funcs = funcs_of(pipeline);
    for (size_t callee = 0; callee < funcs.size(); callee++) {
        for (size_t caller = callee + 1; funcs[callee].name() == name && caller < funcs.size(); caller++) {
            inline_function(funcs[caller].function(), funcs[callee].function());
        }
    }
}

// schedules/directives.py describes a step.
void apply(const std::vector<Func> &funcs, const Words &step) {
    static const std::map<std::string, TailStrategy> tails{
        {"Auto", TailStrategy::Auto}, {"RoundUp", TailStrategy::RoundUp}, {"GuardWithIf", TailStrategy::GuardWithIf},
        {"Predicate", TailStrategy::Predicate}, {"ShiftInwards", TailStrategy::ShiftInwards}};
    static const std::map<std::string, MemoryType> memories{
        {"Stack", MemoryType::Stack}, {"Register", MemoryType::Register}, {"GPUShared", MemoryType::GPUShared}};
    Func func = funcs.at(std::stoi(step[0]));
    if (std::stoi(step[1]) >= 0) func = func.in(funcs.at(std::stoi(step[1])));
    Stage stage = std::stoi(step[2]) ? func.update(std::stoi(step[2]) - 1) : Stage(func);
    const std::string &method = step[3];
    auto word = [&](size_t index) { return step.at(4 + index).substr(1); };
    std::vector<VarOrRVar> vars;
    std::vector<Var> pure;
    for (size_t i = 4; i < step.size(); i++) {
        if (step[i][0] == 'v' || step[i][0] == 'r') vars.emplace_back(step[i].substr(1), step[i][0] == 'r');
        if (step[i][0] == 'v') pure.emplace_back(step[i].substr(1));
    }
    auto level = [&] { return LoopLevel(funcs.at(std::stoi(word(0))), vars[0]); };

    if (method == "split") stage.split(vars[0], vars[1], vars[2], std::stoi(word(3)), tails.at(word(4)));
    else if (method == "fuse") stage.fuse(vars[0], vars[1], vars[2]);
    else if (method == "reorder") stage.reorder(vars);
    else if (method == "unroll") stage.unroll(vars[0]);
    else if (method == "vectorize") stage.vectorize(vars[0]);
    else if (method == "parallel") stage.parallel(vars[0]);
    else if (method == "gpu_blocks") stage.gpu_blocks(vars[0]);
    else if (method == "gpu_threads") stage.gpu_threads(vars[0]);
    else if (method == "gpu_single_thread") stage.gpu_single_thread();
    else if (method == "never_partition_all") stage.never_partition_all();
    else if (method == "compute_with") stage.compute_with(Stage(funcs.at(std::stoi(word(0)))), vars[0]);
    else if (method == "compute_root") func.compute_root();
    else if (method == "store_root") func.store_root();
    else if (method == "compute_at") func.compute_at(level());
    else if (method == "store_at") func.store_at(level());
    else if (method == "hoist_storage") func.hoist_storage(level());
    else if (method == "store_in") func.store_in(memories.at(word(0)));
    else if (method == "reorder_storage") func.reorder_storage(pure);
    else if (method == "bound_extent") func.bound_extent(pure[0], std::stoi(word(1)));
    else throw std::invalid_argument("there is no scheduling call " + method);
}

void wrap_autoschedulers() {
    for (auto &entry : Pipeline::get_autoscheduler_map()) {
        entry.second = [real = entry.second](const Pipeline &pipeline, const Target &target,
                                             const AutoschedulerParams &params, AutoSchedulerResults *results) {
            std::cerr << "halide-tune: autoscheduling" << std::endl;
            for (const Words &words : requests("estimate")) set_estimate(pipeline, words);
            for (const Words &words : requests("dissect")) dissect(pipeline, words[0]), std::_Exit(0);
            for (const Words &words : requests("inline")) inline_everywhere(pipeline, words[0]);
            if (requests("replay").empty()) real(pipeline, target, params, results);
            const std::vector<Func> funcs = funcs_of(pipeline);
            for (const Words &step : requests("step")) apply(funcs, step);

            const Words files = requests("results").at(0);
            std::ofstream(files[0]) << results->schedule_source;
            std::ofstream(files[1]).write((const char *)results->featurization.data(), results->featurization.size());
            std::cerr << "halide-tune: compiling" << std::endl;
        };
    }
}

const bool loaded = [] {
    for (const Words &words : requests("describe")) describe(words[0]);
    for (const Words &words : requests("loops")) pipeline_of(words).print_loop_nest();
    for (const Words &words : requests("serialize")) serialize_pipeline(pipeline_of({words.begin() + 1, words.end()}), words[0]);
    if (requests("describe").size() + requests("loops").size() + requests("serialize").size()) std::_Exit(0);
    wrap_autoschedulers();
    return true;
}();

}  // namespace
