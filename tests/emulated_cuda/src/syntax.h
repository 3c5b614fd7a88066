// PTX text as a tree.
#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace syntax {

struct Operand {
    // An address is [name+offset], and a list is {a, b}, (a, b) or a|b.
    enum { Name, Number, Address, List } kind;
    // Empty in an absolute address.
    std::string name = "";
    // A number's bits, or an address's offset.
    uint64_t value = 0;
    // 4 or 8 for a floating-point literal.
    int float_bytes = 0;
    bool negated = false;
    std::vector<Operand> items = {};
};

struct Declaration {
    std::string space, name;
    size_t element_bytes = 0, elements = 1, alignment = 1;
    // As in %r<10>, which declares %r0 to %r9.
    bool is_family = false;
    std::vector<Operand> initializer;
    size_t bytes() const { return element_bytes * elements; }
};

struct Statement {
    enum { Instruction, Label, Declare, OpenScope, CloseScope } kind;
    // The opcode with its modifiers, or the label.
    std::string text = "";
    std::optional<Operand> guard = {};
    std::vector<Operand> operands = {};
    Declaration declaration = {};
};

struct Function {
    std::string name;
    bool is_kernel = false;
    std::vector<Declaration> results, parameters;
    unsigned most_threads = 1024;
    std::vector<Statement> body;
};

struct Module {
    // 86 for sm_86.
    int target = 0;
    std::vector<Declaration> variables;
    std::vector<Function> functions;
};

Module parse(const std::string &ptx);

// 0 if the word, such as "f32", is not a type.
size_t bytes_of(const std::string &type);

}  // namespace syntax
