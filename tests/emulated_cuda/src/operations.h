// What PTX's instructions compute. A name is an opcode with the modifiers that change its meaning, as in "mul.hi".
// Each function gives null for a name that it does not know.
#pragma once
#include "kernel.h"

inline bool is_float(const std::string &type) { return type[0] == 'f' || type == "bf16"; }

// Those that are the same for every type.
Operation bitwise_operation(const std::string &name);
Operation integer_operation(const std::string &name, const std::string &type);
Operation float_operation(const std::string &name, const std::string &type, bool flushes);
Operation dot_product(const std::string &name, bool first_is_signed, bool second_is_signed);
Operation conversion(const std::string &to, const std::string &from, bool flushes, bool saturates);
Combiner atomic_operation(const std::string &name, const std::string &type);
