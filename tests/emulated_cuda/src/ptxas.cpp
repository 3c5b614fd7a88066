// Asks NVIDIA's assembler whether PTX is valid, and how many registers its kernels need. Answers are kept on disk.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "api.h"

namespace fs = std::filesystem;

namespace {

// Without ptxas, every kernel is taken to need as many as Halide's runtime allows it.
constexpr unsigned ASSUMED_REGISTERS = 64;
// CUDA 13's ptxas knows no older architecture.
constexpr unsigned OLDEST_CAPABILITY = 75;

std::string contents_of(const fs::path &path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

bool succeeds(std::vector<std::string> command, const fs::path &output) {
    std::vector<char *> words;
    for (auto &word : command) words.push_back(word.data());
    words.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    pid_t child;
    int status = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status) throw Error{INVALID_PTX, "can't run " + command[0] + " with its output in " + output.string()};
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    return !status;
}

std::string report_on(const std::string &ptx, unsigned most_registers, const Card &card) {
    const std::string architecture = "-arch=sm_" + std::to_string(std::max(card.capability, OLDEST_CAPABILITY));
    const std::string cap = "-maxrregcount=" + std::to_string(most_registers);
    Dl_info library;
    dladdr((void *)succeeds, &library);
    const fs::path kept = fs::canonical(library.dli_fname).parent_path() / "ptxas" /
                          std::to_string(std::hash<std::string>{}(architecture + cap + ptx));
    if (fs::exists(kept)) return contents_of(kept);
    const std::string source = kept.string() + "." + std::to_string(getpid()) + ".ptx", output = source + ".log";
    std::ofstream(source) << ptx;
    const bool is_valid = succeeds({settings().ptxas, "-v", architecture, cap, "-o", "/dev/null", source}, output);
    const std::string report = contents_of(output);
    if (is_valid) fs::rename(output, kept);
    fs::remove(source), fs::remove(output);
    if (!is_valid) throw Error{INVALID_PTX, "ptxas rejects the module:\n" + report};
    return report;
}

unsigned number_before(const std::string &report, const char *words, size_t from) {
    const size_t end = report.find(words, from);
    if (end == report.npos) throw Error{INVALID_PTX, "can't read what ptxas says:\n" + report};
    return atoi(&report[report.rfind(' ', end - 1)]);
}

}  // namespace

void assemble(const std::string &ptx, unsigned most_registers, const Card &card, std::vector<Kernel> &kernels) {
    const std::string report = settings().ptxas && !kernels.empty() ? report_on(ptx, most_registers, card) : "";
    for (Kernel &kernel : kernels) {
        kernel.machine_registers = std::min(most_registers, ASSUMED_REGISTERS);
        if (!settings().ptxas) continue;
        const size_t start = report.find("Function properties for " + kernel.name + "\n");
        kernel.machine_registers = number_before(report, " registers", start);
        kernel.spill_bytes =
            number_before(report, " bytes spill stores", start) + number_before(report, " bytes spill loads", start);
    }
}
