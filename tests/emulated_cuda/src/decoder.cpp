#include "decoder.h"

#include <algorithm>
#include <bit>
#include <sstream>
#include <utility>

#include "operations.h"
#include "status.h"

using syntax::Operand;
using syntax::Statement;

Opcode::Opcode(const std::string &text) {
    std::istringstream stream(text);
    std::getline(stream, name, '.');
    for (std::string word; std::getline(stream, word, '.');) words.push_back(word);
}

std::string Opcode::take(std::initializer_list<const char *> choices) {
    for (const char *choice : choices)
        if (std::erase(words, choice)) return choice;
    return "";
}

std::string Opcode::take_type() {
    const auto found = std::ranges::find_if(words, syntax::bytes_of);
    if (found == words.end()) unsupported("this opcode or its type");
    const std::string type = *found;
    words.erase(found);
    return type;
}

std::string Opcode::take_rest() {
    std::string rest = name;
    for (const auto &word : std::exchange(words, {})) rest += "." + word;
    return rest;
}

void Decoder::declare(const syntax::Declaration &declaration, Space space) {
    Symbol &symbol = scopes.back()[declaration.name + (declaration.is_family ? "<>" : "")];
    if (space == Space::Generic) {
        symbol = {space, uint64_t(temporary()), declaration.element_bytes};
        return;
    }
    size_t &used = space == Space::Shared            ? kernel.shared_bytes
                   : space == Space::KernelParameter ? kernel.parameter_bytes
                                                     : kernel.local_bytes;
    symbol = {space, (used + declaration.alignment - 1) / declaration.alignment * declaration.alignment};
    used = symbol.place + declaration.bytes();
}

const Symbol &Decoder::find(const std::string &name) {
    const std::string family = name.substr(0, name.find_last_not_of("0123456789") + 1) + "<>";
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
        if (scope->contains(name)) return scope->at(name);
        if (scope->contains(family))
            return (*scope)[name] = {Space::Generic, uint64_t(temporary()), scope->at(family).bytes};
    }
    unsupported("the name " + name);
}

int Decoder::constant(uint64_t bits) {
    if (!constants.contains(bits)) kernel.constants.emplace_back(constants[bits] = temporary(), bits);
    return constants[bits];
}

int Decoder::source(const Operand &operand, const std::string &type) {
    if (operand.kind == Operand::Number) {
        if (operand.float_bytes == 8 && type == "f32")
            return constant(std::bit_cast<uint32_t>(float(std::bit_cast<double>(operand.value))));
        if (operand.float_bytes == 4 && type == "f64")
            return constant(std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(operand.value)))));
        return constant(operand.value);
    }
    if (operand.kind != Operand::Name) unsupported("a list or an address as this operand");
    if (operand.name == "WARP_SZ") return constant(WARP);
    const Symbol &symbol = find(operand.name);
    if (symbol.space != Space::Generic) return constant(symbol.place + operand.value);
    return operand.negated ? compute(bitwise_operation("not"), {int(symbol.place)}) : symbol.place;
}

int Decoder::result(const Operand &operand) { return operand.name == "_" ? temporary() : source(operand); }

int Decoder::new_block() {
    kernel.blocks.emplace_back();
    return kernel.blocks.size() - 1;
}

int Decoder::block_at(const std::string &label) {
    return labels.contains(label) ? labels[label] : labels[label] = new_block();
}

void Decoder::branch(int target) {
    const int after = new_block();
    block().condition = guard;
    block().taken = target;
    block().next = guard == NONE ? target : after;
    current = after;
}

void Decoder::body(const syntax::Function &function, Scope arguments, int then) {
    auto callers_scopes = std::exchange(scopes, {scopes.front(), arguments});
    auto callers_labels = std::exchange(labels, {});
    const int callers_return = std::exchange(returns_to, then);
    for (const Statement &statement : function.body) {
        static const std::map<std::string, Space> spaces = {{"reg", Space::Generic},
                                                            {"shared", Space::Shared},
                                                            {"local", Space::Local},
                                                            {"param", Space::CallParameter}};
        switch (statement.kind) {
        case Statement::OpenScope: scopes.emplace_back(); break;
        case Statement::CloseScope: scopes.pop_back(); break;
        case Statement::Instruction: instruction(statement); break;
        case Statement::Label: branch(block_at(statement.text)), current = block_at(statement.text); break;
        case Statement::Declare:
            if (!spaces.contains(statement.declaration.space))
                unsupported("." + statement.declaration.space + " in a function");
            declare(statement.declaration, spaces.at(statement.declaration.space));
        }
    }
    branch(then);
    scopes = std::move(callers_scopes), labels = std::move(callers_labels), returns_to = callers_return;
}

void Decoder::call(const Operands &operands) {
    const size_t named = operands.at(0).kind == Operand::List;
    const auto callee = std::ranges::find_if(module.functions, [&](auto &function) {
        return function.name == operands.at(named).name && !function.body.empty();
    });
    if (callee == module.functions.end()) unsupported("the function " + operands[named].name);
    if (++depth > 16) unsupported("recursion");
    Scope arguments;
    for (size_t i = 0; i < callee->results.size(); i++)
        arguments[callee->results[i].name] = find(operands[0].items.at(i).name);
    for (size_t i = 0; i < callee->parameters.size(); i++)
        arguments[callee->parameters[i].name] = find(operands.at(named + 1).items.at(i).name);
    const int start = new_block();
    branch(start);
    const int after = std::exchange(current, start);
    guard = NONE;
    body(*callee, arguments, after);
    current = after, depth--;
}

void Decoder::instruction(const Statement &statement) try {
    Opcode opcode(statement.text);
    const Operands &operands = statement.operands;
    const std::string &name = opcode.name;
    block().instructions++;
    if (statement.guard) guard = source(*statement.guard);
    opcode.take({"uni"});
    if (name == "bra") branch(block_at(operands.at(0).name));
    else if (name == "ret") branch(returns_to);
    else if (name == "exit") branch(NONE);
    else if (name == "call") call(operands);
    else if (name == "trap") emit(Step::Trap);
    else if (name == "membar" || name == "fence") opcode.take_rest();  // Every access is seen at once by all.
    else if (name == "bar" && opcode.has("warp")) opcode.take({"sync"});
    else if (name == "bar" || name == "barrier") {
        if (!opcode.has("sync") || operands.size() != 1 || guard != NONE) unsupported("a barrier for part of a block");
        opcode.take({"aligned"}), opcode.take({"cta"});
        block().ends_in_barrier = true;
        const int after = new_block();
        branch(after), current = after;
    } else data_instruction(opcode, operands);
    if (!opcode.is_understood()) unsupported("one of its modifiers");
    guard = NONE;
} catch (Error &error) {
    error.reason = "in the instruction " + statement.text + ", " + error.reason;
    throw;
} catch (std::out_of_range &) {
    throw Error{INVALID_PTX, "the instruction " + statement.text + " lacks an operand"};
}

Kernel Decoder::decode(const syntax::Function &entry) {
    kernel.name = entry.name;
    kernel.most_threads = entry.most_threads;
    kernel.register_count = SPECIALS;
    carry = temporary();
    scopes = {globals};
    for (auto [name, first] : {std::pair{"%tid.", TID}, {"%ntid.", NTID}, {"%ctaid.", CTAID}, {"%nctaid.", NCTAID}})
        for (unsigned axis = 0; axis < 3; axis++)
            scopes[0][name + std::string(1, "xyz"[axis])] = {Space::Generic, first + axis};
    scopes[0]["%laneid"] = {Space::Generic, LANEID};
    scopes[0]["%warpid"] = {Space::Generic, WARPID};
    // Shared arrays of no stated size start where the others end.
    for (bool is_sized : {true, false})
        for (const auto &variable : module.variables)
            if (variable.space == "shared" && bool(variable.bytes()) == is_sized) declare(variable, Space::Shared);
    const auto is_unsized = [](auto &variable) { return !variable.bytes(); };
    const auto is_shared = [](auto &statement) { return statement.declaration.space == "shared"; };
    if (std::ranges::any_of(module.variables, is_unsized) && std::ranges::any_of(entry.body, is_shared))
        unsupported("a kernel with shared arrays of its own beside an extern one");
    for (const auto &parameter : entry.parameters) {
        declare(parameter, Space::KernelParameter);
        kernel.parameters.push_back({find(parameter.name).place, parameter.bytes()});
    }
    current = new_block();
    body(entry, {}, NONE);
    finish(kernel);
    return std::move(kernel);
}
