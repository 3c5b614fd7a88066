// The reader: a plugin for Halide that tells what a pipeline is, and changes it, whichever language made it.
// Python reaches it as an autoscheduler, and a C++ generator program as a generator.
#include "profiling.h"
#include "program.h"
#include "replay.h"
#include "widening.h"

#include <ctime>

// libHalide exports this, though its header leaves it out.
namespace Halide::Internal {
std::string print_loop_nest(const std::vector<Function> &outputs);
}

namespace halide_tune {
namespace {

const std::string NAME = "halide_tune_reader";

void prepare(const Pipeline &pipeline, const Target &target) {
    if (!commands("settle").empty()) settle_estimates(pipeline);
    for (const Words &kept : commands("remove_schedule")) remove_schedule(pipeline, kept);
    inline_everywhere(pipeline, commands("inline"));
    if (!commands("widen").empty()) widen(pipeline);
    for (const Words &seed : commands("perturb")) perturb(pipeline, std::stoi(seed[0]));
    for (const Words &depth : commands("profile")) {
        if (depth[0] == "funcs") Pipeline(pipeline).add_custom_lowering_pass(new StatePerThread);
        else Pipeline(pipeline).add_custom_lowering_pass(new RootStagesOnly);
    }
    for (const Words &words : commands("model")) std::ofstream(words[0]) << write_model(pipeline, target);
}

void replay_steps(const Pipeline &pipeline) {
    std::vector<Func> funcs;
    for (const Function &func : funcs_of(pipeline)) funcs.emplace_back(func);
    for (const Words &step : commands("step")) replay(funcs, step);
}

// The nearest thing to source that Halide gives for a manual schedule.
void write_loop_nest(const Pipeline &pipeline) {
    for (const Words &file : commands("loop_nest")) {
        std::ofstream text(file[0]);
        try {
            text << print_loop_nest(outputs_of(pipeline));
        } catch (const Halide::Error &) {
            // It lowers for the host, which some schedules that compile for their target don't suit.
        }
    }
}

void announce(const char *stage) { std::cerr << "halide-tune: " << stage << std::endl; }

void run_generator(const Words &words) {
    Generated made(words[0], words[1], words[2]);
    for (const Words &file : commands("serialize")) made.serialize(file[0]);
    // Code that edits the lowered pipeline is in no serialised form.
    if (!made.pipeline.custom_lowering_passes().empty()) std::cerr << "halide-tune found custom lowering" << std::endl;

    if (!made.autoscheduler.name.empty() || !commands("remove_schedule").empty()) announce("autoscheduling");
    // Before any is replaced, since one may be written in terms of another.
    for (const Parameter &input : made.inputs) settle(input);
    settle_estimates(made.pipeline);
    for (const Words &estimate : commands("estimate")) made.set_estimate(estimate);
    prepare(made.pipeline, made.target);
    for (const Words &files : commands("autoschedule")) {
        const AutoSchedulerResults results = made.pipeline.apply_autoscheduler(made.target, {files[2], made.autoscheduler.extra});
        std::ofstream(files[0]) << results.schedule_source;
        std::ofstream(files[1]).write((const char *)results.featurization.data(), results.featurization.size());
    }
    replay_steps(made.pipeline);

    if (!commands("profile").empty()) made.target.set_feature(Target::Profile);
    for (const Words &output : commands("compile")) {
        announce("compiling");
        const std::clock_t start = std::clock();
        made.compile(output[0], output[1]);
        std::ofstream(output[2]) << double(std::clock() - start) / CLOCKS_PER_SEC;
    }
    for (const Words &file : commands("scheduled_model")) std::ofstream(file[0]) << write_model(made.pipeline, made.target);
    write_loop_nest(made.pipeline);
}

// The work is not done in its factory, which runs while the registry is locked.
struct Entry : Generator<Entry> {
    void configure() {
        for (const Words &file : commands("describe")) std::ofstream(file[0]) << write_generators(NAME);
        for (const Words &words : commands("generate")) run_generator(words);
        std::_Exit(0);
    }
    void generate() {}
};

const bool registered = [] {
    Pipeline::add_autoscheduler(NAME, [](const Pipeline &pipeline, const Target &target, const AutoschedulerParams &, AutoSchedulerResults *) {
        prepare(pipeline, target);
        replay_steps(pipeline);
        write_loop_nest(pipeline);
    });
    GeneratorRegistry::register_factory(NAME, [](const GeneratorContext &context) { return Entry::create(context, NAME, NAME); });
    return true;
}();

}  // namespace
}  // namespace halide_tune
