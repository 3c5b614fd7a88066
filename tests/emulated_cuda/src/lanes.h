// Makes an operation on a warp's registers from a function of one lane's values.
#pragma once
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "kernel.h"
#include "status.h"

// Each of these types says how a value is read from a register's bits, and written to them.
template <class T> struct Integer {
    using Value = T;
    static T read(uint64_t bits) { return T(bits); }
    static uint64_t write(T value) { return uint64_t(value); }
};
using Bits = Integer<uint64_t>;
using Word = Integer<uint32_t>;

template <bool FLUSHES_SUBNORMALS> struct Single {
    using Value = float;
    static uint32_t flushed(uint32_t bits) {
        return FLUSHES_SUBNORMALS && !(bits & 0x7f800000) ? bits & 1u << 31 : bits;
    }
    static float read(uint64_t bits) { return std::bit_cast<float>(flushed(bits)); }
    static uint64_t write(float value) { return flushed(std::bit_cast<uint32_t>(value)); }
};

struct Double {
    using Value = double;
    static double read(uint64_t bits) { return std::bit_cast<double>(bits); }
    static uint64_t write(double value) { return std::bit_cast<uint64_t>(value); }
};

template <bool FLUSHES_SUBNORMALS> struct Half {
    using Value = double;
    static uint16_t flushed(uint16_t bits) { return FLUSHES_SUBNORMALS && !(bits & 0x7c00) ? bits & 0x8000 : bits; }
    static double read(uint64_t bits) { return std::bit_cast<_Float16>(flushed(bits)); }
    static uint64_t write(double value) { return flushed(std::bit_cast<uint16_t>(_Float16(value))); }
};

struct BrainFloat {
    using Value = float;
    static float read(uint64_t bits) { return std::bit_cast<float>(uint32_t(bits) << 16); }
    static uint64_t write(float value) {
        const uint32_t bits = std::bit_cast<uint32_t>(value);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

template <class Function, class Result, class... Sources, size_t... I>
void on_each_lane(uint64_t *result, const Register *registers, const int *sources, std::index_sequence<I...>) {
    const uint64_t *const given[] = {registers[sources[I]].lane...};
#pragma GCC ivdep
#pragma GCC unroll 1
    for (int lane = 0; lane < WARP; lane++) result[lane] = Result::write(Function{}(Sources::read(given[I][lane])...));
}

template <class Result, class... Sources, class Function> Operation lanewise(Function) {
    return [](uint64_t *result, const Register *registers, const int *sources) {
        on_each_lane<Function, Result, Sources...>(result, registers, sources, std::index_sequence_for<Sources...>{});
    };
}

// These call `make` with an object of the type that PTX names.
template <class Make> auto with_integer(const std::string &type, Make make) {
    if (type == "s16") return make(Integer<int16_t>{});
    if (type == "s32") return make(Integer<int32_t>{});
    if (type == "s64") return make(Integer<int64_t>{});
    if (type == "u16" || type == "b16") return make(Integer<uint16_t>{});
    if (type == "u32" || type == "b32") return make(Integer<uint32_t>{});
    if (type == "u64" || type == "b64") return make(Integer<uint64_t>{});
    unsupported("the type ." + type + " here");
}

template <class Make> auto with_float(const std::string &type, bool flushes, Make make) {
    if (type == "f32") return flushes ? make(Single<true>{}) : make(Single<false>{});
    if (type == "f16") return flushes ? make(Half<true>{}) : make(Half<false>{});
    if (type == "bf16") return make(BrainFloat{});
    if (type == "f64") return make(Double{});
    unsupported("the type ." + type + " here");
}
