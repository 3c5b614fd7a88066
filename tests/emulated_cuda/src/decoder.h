// Turns a kernel's syntax tree into steps. Calls are inlined.
#pragma once
#include <functional>
#include <initializer_list>
#include <map>

#include "kernel.h"
#include "syntax.h"

struct Symbol {
    // Generic for a register.
    Space space;
    // A variable's address within its space, or a register's number.
    uint64_t place;
    size_t bytes = 8;
};
using Scope = std::map<std::string, Symbol>;

// An opcode's words. Each is taken off as it is understood, so that an unknown one is left over.
class Opcode {
    std::vector<std::string> words;

public:
    std::string name;
    explicit Opcode(const std::string &text);
    // The first of these that it has, or "".
    std::string take(std::initializer_list<const char *> choices);
    bool has(const char *word) { return !take({word}).empty(); }
    std::string take_type();
    // The name with all the words that remain.
    std::string take_rest();
    bool is_understood() const { return words.empty(); }
};

class Decoder {
public:
    // `globals` has the addresses of the module's global and constant variables.
    Decoder(const syntax::Module &module, const Scope &globals) : module(module), globals(globals) {}
    Kernel decode(const syntax::Function &entry);

private:
    using Operands = std::vector<syntax::Operand>;
    const syntax::Module &module;
    const Scope &globals;
    Kernel kernel;
    std::vector<Scope> scopes;
    std::map<std::string, int> labels;
    std::map<uint64_t, int> constants;
    int current = 0, returns_to = NONE, guard = NONE, carry = NONE, depth = 0;

    // decoder.cpp: names, and the flow of control.
    void declare(const syntax::Declaration &declaration, Space space);
    const Symbol &find(const std::string &name);
    int temporary() { return kernel.register_count++; }
    int constant(uint64_t bits);
    int source(const syntax::Operand &operand, const std::string &type = "b64");
    int result(const syntax::Operand &operand);
    BasicBlock &block() { return kernel.blocks[current]; }
    int new_block();
    int block_at(const std::string &label);
    void branch(int target);
    void body(const syntax::Function &function, Scope arguments, int then);
    void call(const Operands &operands);
    void instruction(const syntax::Statement &statement);

    // instructions.cpp: everything else.
    Step &emit(Step::Kind kind);
    int compute(Operation operation, std::vector<int> sources, int into = NONE, int rounding = 0);
    int integer(const char *name, const std::string &type, std::vector<int> sources, int into = NONE);
    void data_instruction(Opcode &opcode, const Operands &operands);
    void memory(Opcode &opcode, const Operands &operands);
    void convert_address(Opcode &opcode, const Operands &operands);
    void move(Opcode &opcode, const Operands &operands);
    void convert(Opcode &opcode, const Operands &operands);
    void compare(Opcode &opcode, const Operands &operands);
    void with_carry(Opcode &opcode, const Operands &operands);
    void across_lanes(Opcode &opcode, const Operands &operands);
    void arithmetic(Opcode &opcode, const Operands &operands);
};
