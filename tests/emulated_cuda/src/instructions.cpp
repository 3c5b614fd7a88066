// Decodes the instructions that don't change the flow of control.
#include <algorithm>
#include <cfenv>
#include <set>
#include <stdexcept>

#include "decoder.h"
#include "operations.h"
#include "status.h"

using syntax::bytes_of;
using syntax::Operand;

namespace {

int take_rounding(Opcode &opcode) {
    const std::string mode = opcode.take({"rn", "rz", "rm", "rp"});
    return mode == "rz" ? FE_TOWARDZERO : mode == "rm" ? FE_DOWNWARD : mode == "rp" ? FE_UPWARD : FE_TONEAREST;
}

Space take_space(Opcode &opcode) {
    static const std::map<std::string, Space> spaces = {{"", Space::Generic},       {"global", Space::Global},
                                                        {"const", Space::Constant}, {"shared", Space::Shared},
                                                        {"local", Space::Local},    {"param", Space::KernelParameter}};
    return spaces.at(opcode.take({"global", "const", "shared", "local", "param"}));
}

std::vector<Operand> items_of(const Operand &operand) {
    return operand.kind == Operand::List ? operand.items : std::vector{operand};
}

Operation typed(const std::string &name, const std::string &type, bool flushes = false) {
    if (Operation operation = bitwise_operation(name)) return operation;
    return is_float(type) ? float_operation(name, type, flushes) : integer_operation(name, type);
}

}  // namespace

Step &Decoder::emit(Step::Kind kind) { return block().steps.emplace_back(Step{.kind = kind, .guard = guard}); }

int Decoder::compute(Operation operation, std::vector<int> sources, int into, int rounding) {
    if (!operation || sources.size() > 4) unsupported("this opcode or one of its modifiers");
    sources.resize(5, TID);  // An operand that is missing must not be read from outside the registers.
    Step &step = emit(Step::Compute);
    step.operation = operation, step.rounding = rounding;
    std::ranges::copy(sources, step.sources.begin());
    return step.results[0] = into == NONE ? temporary() : into;
}

int Decoder::integer(const char *name, const std::string &type, std::vector<int> sources, int into) {
    return compute(typed(name, type), sources, into);
}

void Decoder::data_instruction(Opcode &opcode, const Operands &operands) {
    const std::string &name = opcode.name;
    if (name == "ld" || name == "ldu" || name == "st" || name == "atom" || name == "red") memory(opcode, operands);
    else if (name == "cvta") convert_address(opcode, operands);
    else if (name == "mov") move(opcode, operands);
    else if (name == "cvt") convert(opcode, operands);
    else if (name == "setp") compare(opcode, operands);
    else if (name == "shfl" || name == "vote" || name == "activemask") across_lanes(opcode, operands);
    else if (name == "addc" || name == "subc" || name == "madc" || Opcode(opcode).has("cc"))
        with_carry(opcode, operands);
    else arithmetic(opcode, operands);
}

void Decoder::memory(Opcode &opcode, const Operands &operands) {
    const bool is_atomic = opcode.name == "atom" || opcode.name == "red";
    const bool has_result = opcode.name != "st" && opcode.name != "red";
    const std::string type = opcode.take_type(), vector = opcode.take({"v2", "v4"});
    Step step{is_atomic ? Step::Atomic : has_result ? Step::Load : Step::Store};
    step.space = take_space(opcode), step.guard = guard;
    step.bytes = bytes_of(type), step.is_signed = type[0] == 's';
    step.elements = vector.empty() ? 1 : vector[1] - '0';
    // Orderings, scopes and cache hints change nothing here.
    opcode.take({"volatile", "weak", "relaxed", "acquire", "release", "acq_rel"}), opcode.take({"cta", "gpu", "sys"});
    opcode.take({"ca", "cg", "cs", "lu", "cv", "wb", "wt"}), opcode.take({"nc"}), opcode.take({"noftz"});
    if (is_atomic) {
        step.combine =
            atomic_operation(opcode.take({"add", "and", "or", "xor", "exch", "cas", "min", "max", "inc", "dec"}), type);
        if (!step.combine || step.elements > 1) unsupported("this atomic operation");
    }

    const Operand &address = operands.at(has_result);
    const Symbol base = address.name.empty() ? Symbol{step.space, 0} : find(address.name);
    step.offset = address.value;
    if (address.name.empty() || base.space != Space::Generic) {
        step.space = base.space, step.sources[0] = constant(base.place);
    } else if (base.bytes < 8) {
        step.sources[0] =
            integer("and", "b64", {integer("add", "u32", {int(base.place), constant(step.offset)}), constant(~0u)});
        step.offset = 0;
    } else {
        step.sources[0] = base.place;
    }

    size_t count = 0;
    for (size_t i = has_result + 1; i < operands.size(); i++)
        for (const Operand &value : items_of(operands[i])) step.sources.at(++count) = source(value, type);
    if (is_atomic && count == 1) step.sources[2] = step.sources[1];
    for (size_t i = 0; i < step.elements; i++) {
        if (has_result) step.results[i] = result(items_of(operands[0]).at(i));
        if (step.kind != Step::Load && step.sources[1 + i] == NONE) throw std::out_of_range("value");
    }
    block().global_loads += has_result && (step.space == Space::Global || step.space == Space::Generic);
    block().steps.push_back(step);
}

void Decoder::convert_address(Opcode &opcode, const Operands &operands) {
    const char *direction = opcode.has("to") ? "sub" : "add";
    const Space space = take_space(opcode);
    if (space == Space::KernelParameter) unsupported("the generic address of a parameter");
    const uint64_t window = space == Space::Shared ? SHARED_WINDOW : space == Space::Local ? LOCAL_WINDOW : 0;
    integer(direction, opcode.take_type(), {source(operands.at(1)), constant(window)}, result(operands[0]));
}

void Decoder::move(Opcode &opcode, const Operands &operands) {
    const std::string type = opcode.take_type();
    const auto into = items_of(operands.at(0)), from = items_of(operands.at(1));
    const size_t bits = 8 * bytes_of(type) / std::max(into.size(), from.size());
    int whole = source(from.at(0), type);
    for (size_t i = 1; i < from.size(); i++)
        whole = integer("bfi", "b64", {source(from[i]), whole, constant(i * bits), constant(bits)});
    integer("mov", type, {whole}, result(into.at(0)));
    for (size_t i = 1; i < into.size(); i++) integer("shr", "b64", {whole, constant(i * bits)}, result(into[i]));
}

void Decoder::convert(Opcode &opcode, const Operands &operands) {
    const std::string to = opcode.take_type(), from = opcode.take_type();
    const std::string to_whole = opcode.take({"rni", "rzi", "rmi", "rpi"});
    const bool flushes = opcode.has("ftz"), saturates = opcode.has("sat");
    const int rounding = take_rounding(opcode), into = result(operands.at(0));
    if (to == "bf16" && rounding != FE_TONEAREST) unsupported("this rounding to bfloat16");
    const auto converted = [&](const Operand &operand, const std::string &type, int into) {
        int value = source(operand, from);
        if (!to_whole.empty()) value = compute(float_operation(to_whole, from, flushes), {value});
        value = compute(conversion(type, from, flushes, saturates), {value}, into, rounding);
        return saturates && is_float(type) ? compute(float_operation("sat", type, false), {value}, value) : value;
    };
    if (to != "f16x2") converted(operands.at(1), to, into);
    else
        integer("bfi", "b32",
                {converted(operands.at(1), "f16", NONE), converted(operands.at(2), "f16", NONE), constant(16),
                 constant(16)},
                into);
}

void Decoder::compare(Opcode &opcode, const Operands &operands) {
    const std::string type = opcode.take_type(), join = opcode.take({"and", "or", "xor"});
    const bool flushes = opcode.has("ftz"), is_pair = type == "f16x2";
    const Operation test = typed(opcode.take_rest(), is_pair ? "f16" : type, flushes);
    const auto into = items_of(operands.at(0));
    const int a = source(operands.at(1), type), b = source(operands.at(2), type);
    if (into.size() == 1 && join.empty()) {
        compute(test, {a, b}, result(into[0]));
        return;
    }
    // A second result is the opposite of the first, or for a pair of halves that of the upper ones.
    const auto upper = [&](int value) { return integer("shr", "b32", {value, constant(16)}); };
    const int first = compute(test, {a, b});
    const int outcomes[] = {first, is_pair ? compute(test, {upper(a), upper(b)}) : integer("not", "pred", {first})};
    const int other = join.empty() ? constant(0) : integer("mov", "pred", {source(operands.at(3))});
    for (size_t i = 0; i < 2 && i < into.size(); i++)
        integer(join.empty() ? "or" : join.c_str(), "pred", {outcomes[i], other}, result(into[i]));
}

void Decoder::with_carry(Opcode &opcode, const Operands &operands) {
    const std::string type = opcode.take_type(), name = opcode.name.substr(0, 3);
    if (name != "add" && name != "sub" && name != "mad") unsupported("this opcode");
    const int carried = opcode.name == name ? constant(0) : carry;
    int a = source(operands.at(1)), b = source(operands.at(2));
    if (name == "mad") a = compute(typed("mul." + opcode.take({"lo", "hi"}), type), {a, b}), b = source(operands.at(3));
    const char *sign = name == "sub" ? "sub" : "add";
    const int sum = integer(sign, type, {integer(sign, type, {a, b}), carried});
    if (opcode.has("cc")) integer(name == "sub" ? "sub.carry" : "add.carry", type, {a, b, carried}, carry);
    integer("mov", type, {sum}, result(operands[0]));
}

void Decoder::across_lanes(Opcode &opcode, const Operands &operands) {
    opcode.take({"sync"}), opcode.take_type();
    const auto ballot = [&](int predicate) {
        Step &step = emit(Step::Ballot);
        step.sources[0] = predicate;
        return step.results[0] = temporary();
    };
    const auto into = items_of(operands.at(0));
    const std::string mode = opcode.take({"up", "down", "bfly", "idx", "ballot", "any", "all"});
    if (opcode.name == "activemask") integer("mov", "b32", {ballot(constant(1))}, result(into[0]));
    else if (mode == "ballot") integer("mov", "b32", {ballot(source(operands.at(1)))}, result(into[0]));
    else if (mode == "any") integer("setp.ne", "b32", {ballot(source(operands.at(1))), constant(0)}, result(into[0]));
    else if (mode == "all")
        integer("setp.eq", "b32", {ballot(source(operands.at(1))), ballot(constant(1))}, result(into[0]));
    else if (mode.empty()) unsupported("this mode");
    else {
        const std::array sources = {source(operands.at(1)), source(operands.at(2)), source(operands.at(3)), NONE, NONE};
        Step &step = emit(Step::Shuffle);
        step.direction = mode == "up"     ? Step::Up
                         : mode == "down" ? Step::Down
                         : mode == "bfly" ? Step::Butterfly
                                          : Step::Index;
        step.sources = sources;
        step.results = {result(into.at(0)), into.size() > 1 ? result(into[1]) : NONE, NONE, NONE};
    }
}

void Decoder::arithmetic(Opcode &opcode, const Operands &operands) {
    static const std::set<std::string> special = {"div", "rem", "rcp", "sqrt", "rsqrt",
                                                  "ex2", "lg2", "sin", "cos",  "tanh"};
    const std::string type = opcode.take_type();
    const bool is_dot_product = opcode.name == "dp4a" || opcode.name == "dp2a";
    block().multiply_adds += is_dot_product || (is_float(type) && (opcode.name == "fma" || opcode.name == "mad"));
    block().special_functions += special.contains(opcode.name);
    const int into = result(operands.at(0));
    std::vector<int> sources;
    for (size_t i = 1; i < operands.size(); i++) sources.push_back(source(operands[i], type));
    if (is_dot_product) {
        const std::string second = opcode.take_type();
        compute(dot_product(opcode.take_rest(), type == "s32", second == "s32"), sources, into);
        return;
    }
    const bool flushes = opcode.has("ftz"), saturates = is_float(type) && opcode.has("sat");
    const int rounding = take_rounding(opcode);
    opcode.take({"approx", "full"});
    const std::string name = opcode.take_rest(), element = type == "f16x2" ? "f16" : type;
    const auto apply = [&](const std::vector<int> &given, int into) {
        const int value = compute(typed(name, element, flushes), given, into, rounding);
        return saturates ? compute(typed("sat", element), {value}, value) : value;
    };
    if (element == type) {
        apply(sources, into);
        return;
    }
    const int lower = apply(sources, NONE);
    for (int &value : sources) value = integer("shr", "b32", {value, constant(16)});
    integer("bfi", "b32", {apply(sources, NONE), lower, constant(16), constant(16)}, into);
}
