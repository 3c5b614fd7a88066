#include <algorithm>
#include <limits>

#include "lanes.h"
#include "operations.h"

Operation bitwise_operation(const std::string &name) {
    using B = Bits;
    using W = Word;
    if (name == "mov") return lanewise<B, B>([](auto a) { return a; });
    if (name == "not") return lanewise<B, B>([](auto a) { return ~a; });
    if (name == "and") return lanewise<B, B, B>([](auto a, auto b) { return a & b; });
    if (name == "or") return lanewise<B, B, B>([](auto a, auto b) { return a | b; });
    if (name == "xor") return lanewise<B, B, B>([](auto a, auto b) { return a ^ b; });
    if (name == "selp") return lanewise<B, B, B, B>([](auto a, auto b, auto c) { return c & 1 ? a : b; });
    if (name == "lop3")
        return lanewise<W, W, W, W, W>([](auto a, auto b, auto c, auto table) {
            uint32_t result = 0;
            for (int row = 0; row < 8; row++)
                if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
            return result;
        });
    if (name == "prmt")
        return lanewise<W, W, W, W>([](auto a, auto b, auto selectors) {
            uint32_t result = 0;
            for (int i = 0; i < 4; i++, selectors >>= 4) {
                const int8_t byte = (uint64_t(b) << 32 | a) >> 8 * (selectors & 7);
                result |= uint32_t(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
            }
            return result;
        });
    if (name == "shf.l.wrap")
        return lanewise<W, W, B, W>([](auto a, auto b, auto n) { return (b << 32 | a) << n % 32 >> 32; });
    if (name == "shf.r.wrap")
        return lanewise<W, W, B, W>([](auto a, auto b, auto n) { return (b << 32 | a) >> n % 32; });
    if (name == "shf.l.clamp")
        return lanewise<W, W, B, W>([](auto a, auto b, auto n) { return (b << 32 | a) << std::min(n, 32u) >> 32; });
    if (name == "shf.r.clamp")
        return lanewise<W, W, B, W>([](auto a, auto b, auto n) { return (b << 32 | a) >> std::min(n, 32u); });
    return nullptr;
}

namespace {

uint64_t low_bits(unsigned count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

template <class I> Operation typed_operation(const std::string &name, I) {
    using T = typename I::Value;
    using Unsigned = std::make_unsigned_t<T>;
    using Long = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    using Wide =
        std::conditional_t<sizeof(T) < 8, Long, std::conditional_t<std::is_signed_v<T>, __int128, __uint128_t>>;
    using B = Bits;
    using W = Word;
    static constexpr unsigned BITS = 8 * sizeof(T);
    if (name == "setp.eq") return lanewise<B, I, I>([](T a, T b) { return a == b; });
    if (name == "setp.ne") return lanewise<B, I, I>([](T a, T b) { return a != b; });
    if (name == "setp.lt" || name == "setp.lo") return lanewise<B, I, I>([](T a, T b) { return a < b; });
    if (name == "setp.le" || name == "setp.ls") return lanewise<B, I, I>([](T a, T b) { return a <= b; });
    if (name == "setp.gt" || name == "setp.hi") return lanewise<B, I, I>([](T a, T b) { return a > b; });
    if (name == "setp.ge" || name == "setp.hs") return lanewise<B, I, I>([](T a, T b) { return a >= b; });
    if (name == "min") return lanewise<I, I, I>([](T a, T b) { return a < b ? a : b; });
    if (name == "max") return lanewise<I, I, I>([](T a, T b) { return a > b ? a : b; });
    if (name == "abs") return lanewise<I, I>([](T a) { return a < 0 ? -a : a; });
    if (name == "mul.hi") return lanewise<I, I, I>([](T a, T b) { return Wide(a) * b >> BITS; });
    if (name == "mul.wide") return lanewise<B, I, I>([](T a, T b) { return Long(a) * b; });
    if (name == "mad.hi") return lanewise<I, I, I, I>([](T a, T b, T c) { return (Wide(a) * b >> BITS) + c; });
    if (name == "mad.wide") return lanewise<B, I, I, B>([](T a, T b, auto c) { return Long(a) * b + c; });
    if (name == "sad") return lanewise<I, I, I, I>([](T a, T b, T c) { return c + (a < b ? b - a : a - b); });
    // Dividing by zero gives an unspecified value, and no fault.
    if (name == "div") return lanewise<I, I, I>([](T a, T b) { return b ? T(Wide(a) / b) : T(-1); });
    if (name == "rem") return lanewise<I, I, I>([](T a, T b) { return b ? T(Wide(a) % b) : T(-1); });
    if (name == "shl") return lanewise<I, B, W>([](auto a, auto n) { return n < BITS ? a << n % 64 : 0; });
    if (name == "shr")
        return lanewise<I, I, W>([](T a, auto n) { return n < BITS || a < 0 ? Long(a) >> std::min(n, 63u) : 0; });
    if (name == "popc") return lanewise<W, I>([](T a) { return std::popcount(Unsigned(a)); });
    if (name == "clz") return lanewise<W, I>([](T a) { return std::countl_zero(Unsigned(a)); });
    if (name == "bfind") return lanewise<W, I>([](T a) { return std::bit_width(Unsigned(a < 0 ? ~a : a)) - 1; });
    if (name == "brev")
        return lanewise<B, B>([](auto a) {
            uint64_t result = 0;
            for (unsigned i = 0; i < BITS; i++) result = result << 1 | (a >> i & 1);
            return result;
        });
    if (name == "bfe")
        return lanewise<I, I, W, W>([](T a, uint8_t from, uint8_t count) {
            const uint64_t field = from < BITS ? Long(a) >> from : a < 0 ? ~0ull : 0;
            const bool extends = std::is_signed_v<T> && count && field >> std::min(count - 1, 63) & 1;
            return extends ? field | ~low_bits(count) : field & low_bits(count);
        });
    if (name == "bfi")
        return lanewise<I, B, B, W, W>([](auto field, auto into, uint8_t from, uint8_t count) {
            return from < BITS ? (into & ~(low_bits(count) << from)) | (field & low_bits(count)) << from : into;
        });
    // Parts of add.cc and sub.cc. The last source is the carry flag.
    if (name == "add.carry")
        return lanewise<B, I, I, B>([](Unsigned a, Unsigned b, auto c) { return (__uint128_t(a) + b + c) >> BITS; });
    if (name == "sub.carry")
        return lanewise<B, I, I, B>([](Unsigned a, Unsigned b, auto c) { return a < __uint128_t(b) + c; });
    return nullptr;
}

template <class A, class B> Operation typed_dot_product(const std::string &name) {
    using W = Word;
    using Short = std::conditional_t<std::is_signed_v<A>, int16_t, uint16_t>;
    static constexpr auto of_two = [](uint32_t a, uint32_t b) { return Short(a) * B(b) + Short(a >> 16) * B(b >> 8); };
    if (name == "dp2a.lo") return lanewise<W, W, W, W>([](auto a, auto b, auto c) { return c + of_two(a, b); });
    if (name == "dp2a.hi") return lanewise<W, W, W, W>([](auto a, auto b, auto c) { return c + of_two(a, b >> 16); });
    if (name != "dp4a") return nullptr;
    return lanewise<W, W, W, W>([](auto a, auto b, auto sum) {
        for (int shift = 0; shift < 32; shift += 8) sum += A(a >> shift) * B(b >> shift);
        return sum;
    });
}

}  // namespace

Operation integer_operation(const std::string &name, const std::string &type) {
    using B = Bits;
    // The low bits of these don't depend on the type.
    if (name == "add") return lanewise<B, B, B>([](auto a, auto b) { return a + b; });
    if (name == "sub") return lanewise<B, B, B>([](auto a, auto b) { return a - b; });
    if (name == "neg") return lanewise<B, B>([](auto a) { return -a; });
    if (name == "mul.lo") return lanewise<B, B, B>([](auto a, auto b) { return a * b; });
    if (name == "mad.lo") return lanewise<B, B, B, B>([](auto a, auto b, auto c) { return a * b + c; });
    return with_integer(type, [&](auto integer) { return typed_operation(name, integer); });
}

Operation dot_product(const std::string &name, bool first_is_signed, bool second_is_signed) {
    if (first_is_signed)
        return (second_is_signed ? typed_dot_product<int8_t, int8_t> : typed_dot_product<int8_t, uint8_t>)(name);
    return (second_is_signed ? typed_dot_product<uint8_t, int8_t> : typed_dot_product<uint8_t, uint8_t>)(name);
}

Combiner atomic_operation(const std::string &name, const std::string &type) {
    using U = uint64_t;
    if (is_float(type))
        return with_float(type, type == "f32", [&]<class F>(F) -> Combiner {
            if (name == "add") return [](U old, U b, U) { return F::write(F::read(old) + F::read(b)); };
            return nullptr;
        });
    return with_integer(type, [&]<class I>(I) -> Combiner {
        if (name == "add") return [](U old, U b, U) { return old + b; };
        if (name == "and") return [](U old, U b, U) { return old & b; };
        if (name == "or") return [](U old, U b, U) { return old | b; };
        if (name == "xor") return [](U old, U b, U) { return old ^ b; };
        if (name == "exch") return [](U, U b, U) { return b; };
        if (name == "cas") return [](U old, U b, U c) { return I::read(old) == I::read(b) ? c : old; };
        if (name == "min") return [](U old, U b, U) { return I::read(b) < I::read(old) ? b : old; };
        if (name == "max") return [](U old, U b, U) { return I::read(b) > I::read(old) ? b : old; };
        if (name == "inc") return [](U old, U b, U) { return I::read(old) >= I::read(b) ? 0 : old + 1; };
        if (name == "dec") return [](U old, U b, U) { return !old || I::read(old) > I::read(b) ? b : old - 1; };
        return nullptr;
    });
}
