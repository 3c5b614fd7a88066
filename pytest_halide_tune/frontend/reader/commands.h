// What the reader is asked to do. frontend/reader/__init__.py writes the file that HALIDE_TUNE_COMMANDS names.
#pragma once
#include "Halide.h"

#include <fstream>

namespace halide_tune {

using namespace Halide;
using namespace Halide::Internal;
using Words = std::vector<std::string>;

// The arguments of each command of one kind. A command is a count and then that many words, each ended by a null.
inline std::vector<Words> commands(const std::string &kind) {
    std::vector<Words> found;
    std::ifstream file(get_env_variable("HALIDE_TUNE_COMMANDS"));
    for (std::string count; std::getline(file, count, '\0');) {
        Words words(std::stoi(count));
        for (std::string &word : words) std::getline(file, word, '\0');
        if (words[0] == kind) found.emplace_back(words.begin() + 1, words.end());
    }
    return found;
}

inline std::vector<Function> outputs_of(const Pipeline &pipeline) {
    std::vector<Function> outputs;
    for (const Func &output : pipeline.outputs()) outputs.push_back(output.function());
    return outputs;
}

// Producers first, numbered as by Pipeline::get_func. The wrappers of a schedule are not among them.
inline std::vector<Function> funcs_of(const Pipeline &pipeline) {
    const std::map<std::string, Function> environment = build_environment(outputs_of(pipeline));
    std::vector<Function> funcs;
    for (const std::string &name : topological_order(outputs_of(pipeline), environment)) funcs.push_back(environment.at(name));
    return funcs;
}

inline std::vector<Definition> stages_of(const Function &func) {
    std::vector<Definition> stages = func.updates();
    if (func.has_pure_definition()) stages.insert(stages.begin(), func.definition());
    return stages;
}

inline std::vector<Expr> expressions_of(const Definition &stage) {
    std::vector<Expr> all = stage.args();
    all.insert(all.end(), stage.values().begin(), stage.values().end());
    if (stage.predicate().defined()) all.push_back(stage.predicate());
    return all;
}

inline bool is_pure_at(const Function &func, const Definition &stage, size_t position) {
    const Variable *var = stage.args()[position].as<Variable>();
    return var && !var->param.defined() && !var->reduction_domain.defined() && var->name == func.args()[position];
}

}  // namespace halide_tune
