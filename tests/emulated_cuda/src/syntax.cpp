#include "syntax.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "status.h"

namespace syntax {
namespace {

bool is_in_word(char letter) { return isalnum(letter) || (letter && strchr("_$%.", letter)); }

std::vector<std::string> tokens_of(const std::string &text) {
    std::vector<std::string> tokens;
    const auto after = [&](const char *mark, size_t from) {
        return std::min(text.find(mark, from), text.size()) + strlen(mark);
    };
    for (size_t at = 0, end; at < text.size(); at = end) {
        end = at + 1;
        if (!text.compare(at, 2, "//")) end = after("\n", at);
        else if (!text.compare(at, 2, "/*")) end = after("*/", at + 2);
        else if (!isspace(text[at])) {
            if (text[at] == '"') end = after("\"", at + 1);
            while (is_in_word(text[at]) && is_in_word(text[end])) end++;
            tokens.push_back(text.substr(at, end - at));
        }
    }
    return tokens;
}

class Parser {
    std::vector<std::string> tokens;
    size_t at = 0;

    const std::string &peek(size_t ahead = 0) const {
        if (at + ahead >= tokens.size()) throw Error{INVALID_PTX, "the PTX ends too soon"};
        return tokens[at + ahead];
    }
    const std::string &take() { return peek(), tokens[at++]; }
    bool accept(const char *token) { return at < tokens.size() && tokens[at] == token && ++at; }
    void expect(const char *token) {
        if (!accept(token)) unsupported("\"" + peek() + "\" where PTX usually has \"" + token + "\"");
    }
    void skip_statement() {
        while (take() != ";") continue;
    }

    Operand number() {
        const bool is_negative = accept("-");
        const std::string &text = take();
        if (!isdigit(text[0])) unsupported("\"" + text + "\" as a number");
        Operand made{Operand::Number};
        if (text.size() > 2 && text[0] == '0' && strchr("fFdD", text[1])) {
            made.value = strtoull(text.c_str() + 2, nullptr, 16);
            made.float_bytes = tolower(text[1]) == 'f' ? 4 : 8;
        } else if (text.find('.') != text.npos) {
            made.value = std::bit_cast<uint64_t>(atof(text.c_str()));
            made.float_bytes = 8;
        } else {
            made.value = strtoull(text.c_str(), nullptr, 0);
        }
        if (is_negative) made.value = made.float_bytes ? made.value ^ 1ull << (8 * made.float_bytes - 1) : -made.value;
        return made;
    }

    std::vector<Operand> operands_until(const char *end) {
        std::vector<Operand> operands;
        while (!accept(end)) {
            if (!operands.empty()) expect(",");
            operands.push_back(operand());
        }
        return operands;
    }

    Operand operand() {
        if (accept("{")) return {.kind = Operand::List, .items = operands_until("}")};
        if (accept("(")) return {.kind = Operand::List, .items = operands_until(")")};
        if (accept("[")) {
            Operand address = operand();
            address.kind = Operand::Address;
            expect("]");
            return address;
        }
        if (isdigit(peek()[0]) || peek() == "-") return number();
        Operand made{Operand::Name};
        made.negated = accept("!");
        made.name = take();
        if (accept("+")) made.value = number().value;
        if (accept("|")) return {.kind = Operand::List, .items = {made, operand()}};
        return made;
    }

    Declaration declarator(Declaration made) {
        made.name = take();
        if ((made.is_family = accept("<"))) number(), expect(">");
        while (accept("[")) {
            made.elements *= peek() == "]" ? 0 : number().value;
            expect("]");
        }
        if (accept("=")) made.initializer = accept("{") ? operands_until("}") : std::vector{operand()};
        made.elements = std::max(made.elements, made.initializer.size());
        return made;
    }

    Declaration attributes() {
        Declaration made;
        made.space = take().substr(1);
        for (bool is_of_pointee = false; peek()[0] == '.';) {
            const std::string word = take().substr(1);
            if (word == "align") {
                const size_t alignment = number().value;
                if (!is_of_pointee) made.alignment = alignment;
            } else if (bytes_of(word)) {
                made.alignment = std::max(made.alignment, made.element_bytes = bytes_of(word));
            } else if (!(is_of_pointee |= word.starts_with("ptr"))) {
                unsupported("." + word + " in a declaration");
            }
        }
        return made;
    }

    std::vector<Declaration> declarations() {
        const Declaration shared = attributes();
        std::vector<Declaration> made;
        do made.push_back(declarator(shared));
        while (accept(","));
        expect(";");
        return made;
    }

    std::vector<Declaration> parameters() {
        std::vector<Declaration> made;
        if (accept("("))
            while (!accept(")")) accept(","), made.push_back(declarator(attributes()));
        return made;
    }

    std::vector<Statement> body() {
        std::vector<Statement> made;
        int depth = 0;
        do {
            if (accept("{")) depth++, made.push_back({Statement::OpenScope});
            else if (accept("}")) depth--, made.push_back({Statement::CloseScope});
            else if (accept(".pragma")) skip_statement();
            else if (peek()[0] == '.')
                for (auto &declared : declarations())
                    made.push_back({.kind = Statement::Declare, .declaration = declared});
            else if (peek(1) == ":") made.push_back({Statement::Label, take()}), take();
            else {
                const auto guard = accept("@") ? std::optional(operand()) : std::nullopt;
                made.push_back({Statement::Instruction, take(), guard, operands_until(";")});
            }
        } while (depth);
        return made;
    }

    Function function() {
        Function made;
        made.is_kernel = take() == ".entry";
        made.results = parameters();
        made.name = take();
        made.parameters = parameters();
        while (peek()[0] == '.') {
            if (accept(".maxntid")) {
                made.most_threads = number().value;
                while (accept(",")) made.most_threads *= number().value;
            } else if (accept(".maxnreg") || accept(".minnctapersm")) {
                number();  // These are for ptxas, which sees the same text.
            } else if (!accept(".noreturn")) {
                unsupported("the directive " + peek());
            }
        }
        if (!accept(";")) made.body = body();
        return made;
    }

public:
    explicit Parser(const std::string &text) : tokens(tokens_of(text)) {}

    Module module() {
        Module made;
        while (at < tokens.size()) {
            if (accept(".visible") || accept(".weak") || accept(".extern")) continue;
            if (accept(".version")) take();
            else if (accept(".address_size")) expect("64");
            else if (accept(".target")) made.target = atoi(take().c_str() + strlen("sm_"));
            else if (peek() == ".entry" || peek() == ".func") made.functions.push_back(function());
            else if (peek() == ".global" || peek() == ".const" || peek() == ".shared")
                std::ranges::copy(declarations(), std::back_inserter(made.variables));
            else throw Error{INVALID_PTX, "the emulator does not know \"" + peek() + "\" outside a function"};
        }
        if (!made.target) throw Error{INVALID_PTX, "the PTX has no .target"};
        return made;
    }
};

}  // namespace

Module parse(const std::string &ptx) { return Parser(ptx).module(); }

size_t bytes_of(const std::string &type) {
    static const std::map<std::string, size_t> sizes = {
        {"pred", 1}, {"b8", 1},  {"u8", 1},  {"s8", 1},  {"b16", 2},   {"u16", 2}, {"s16", 2}, {"f16", 2}, {"bf16", 2},
        {"b32", 4},  {"u32", 4}, {"s32", 4}, {"f32", 4}, {"f16x2", 4}, {"b64", 8}, {"u64", 8}, {"s64", 8}, {"f64", 8},
    };
    return sizes.contains(type) ? sizes.at(type) : 0;
}

}  // namespace syntax
