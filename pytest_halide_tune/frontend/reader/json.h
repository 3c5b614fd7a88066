// Just enough to write JSON. Every function gives the text of one value.
#pragma once
#include "Halide.h"

#include <optional>
#include <sstream>

namespace halide_tune::json {

using Json = std::string;
using Members = std::vector<std::pair<std::string, Json>>;

// As Halide prints it.
template <typename Value> Json text(const Value &value) {
    std::ostringstream printed;
    printed << value;
    Json quoted = "\"";
    for (unsigned char byte : printed.str()) {
        char escape[8];
        snprintf(escape, sizeof escape, "\\u%04x", byte);
        quoted += byte < ' ' || byte == '"' || byte == '\\' ? Json(escape) : Json(1, byte);
    }
    return quoted + "\"";
}

inline Json text(const Halide::Expr &value) { return value.defined() ? text<Halide::Expr>(value) : "\"\""; }
inline Json truth(bool value) { return value ? "true" : "false"; }
inline Json number(std::optional<int64_t> value) { return value ? std::to_string(*value) : "null"; }

template <typename Items, typename Write> Json list(const Items &items, Write write) {
    Json joined;
    for (const auto &item : items) joined += (joined.empty() ? "" : ",") + write(item);
    return "[" + joined + "]";
}

template <typename Items> Json texts(const Items &items) {
    return list(items, [](const auto &item) { return text(item); });
}

inline Json list(const std::vector<Json> &items) {
    return list(items, [](const Json &item) { return item; });
}

inline Json object(const Members &members) {
    Json listed = list(members, [](const auto &member) { return text(member.first) + ":" + member.second; });
    return "{" + listed.substr(1, listed.size() - 2) + "}";
}

}  // namespace halide_tune::json
