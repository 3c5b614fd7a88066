// An instruction marked .approx gives the correctly rounded result here, which is within what PTX allows a card.
#include <limits>

#include "lanes.h"
#include "operations.h"

namespace {

template <class F> Operation typed_operation(const std::string &name, F) {
    using T = typename F::Value;
    using B = Bits;
    if (name == "add") return lanewise<F, F, F>([](T a, T b) { return a + b; });
    if (name == "sub") return lanewise<F, F, F>([](T a, T b) { return a - b; });
    if (name == "mul") return lanewise<F, F, F>([](T a, T b) { return a * b; });
    if (name == "div") return lanewise<F, F, F>([](T a, T b) { return a / b; });
    if (name == "fma" || name == "mad") return lanewise<F, F, F, F>([](T a, T b, T c) { return std::fma(a, b, c); });
    if (name == "neg") return lanewise<F, F>([](T a) { return -a; });
    if (name == "abs") return lanewise<F, F>([](T a) { return std::abs(a); });
    if (name == "copysign") return lanewise<F, F, F>([](T a, T b) { return std::copysign(b, a); });
    // A NaN loses to a number, and -0 is below +0.
    if (name == "min")
        return lanewise<F, F, F>([](T a, T b) { return a < b || b != b || (a == b && std::signbit(a)) ? a : b; });
    if (name == "max")
        return lanewise<F, F, F>([](T a, T b) { return a > b || b != b || (a == b && std::signbit(b)) ? a : b; });
    if (name == "min.NaN")
        return lanewise<F, F, F>([](T a, T b) { return a < b || a != a || (a == b && std::signbit(a)) ? a : b; });
    if (name == "max.NaN")
        return lanewise<F, F, F>([](T a, T b) { return a > b || a != a || (a == b && std::signbit(b)) ? a : b; });
    if (name == "rcp") return lanewise<F, F>([](T a) { return 1 / a; });
    if (name == "sqrt") return lanewise<F, F>([](T a) { return std::sqrt(a); });
    if (name == "rsqrt") return lanewise<F, F>([](double a) { return 1 / std::sqrt(a); });
    if (name == "ex2") return lanewise<F, F>([](T a) { return std::exp2(a); });
    if (name == "lg2") return lanewise<F, F>([](T a) { return std::log2(a); });
    if (name == "sin") return lanewise<F, F>([](T a) { return std::sin(a); });
    if (name == "cos") return lanewise<F, F>([](T a) { return std::cos(a); });
    if (name == "tanh") return lanewise<F, F>([](T a) { return std::tanh(a); });
    // Modifiers that are steps of their own.
    if (name == "sat") return lanewise<F, F>([](T a) { return a > 1 ? 1 : a > 0 ? a : 0; });
    if (name == "rni") return lanewise<F, F>([](T a) { return std::nearbyint(a); });
    if (name == "rzi") return lanewise<F, F>([](T a) { return std::trunc(a); });
    if (name == "rmi") return lanewise<F, F>([](T a) { return std::floor(a); });
    if (name == "rpi") return lanewise<F, F>([](T a) { return std::ceil(a); });

    if (name == "setp.eq") return lanewise<B, F, F>([](T a, T b) { return a == b; });
    if (name == "setp.ne") return lanewise<B, F, F>([](T a, T b) { return (a < b) | (a > b); });
    if (name == "setp.lt") return lanewise<B, F, F>([](T a, T b) { return a < b; });
    if (name == "setp.le") return lanewise<B, F, F>([](T a, T b) { return a <= b; });
    if (name == "setp.gt") return lanewise<B, F, F>([](T a, T b) { return a > b; });
    if (name == "setp.ge") return lanewise<B, F, F>([](T a, T b) { return a >= b; });
    if (name == "setp.equ") return lanewise<B, F, F>([](T a, T b) { return !((a < b) | (a > b)); });
    if (name == "setp.neu") return lanewise<B, F, F>([](T a, T b) { return a != b; });
    if (name == "setp.ltu") return lanewise<B, F, F>([](T a, T b) { return !(a >= b); });
    if (name == "setp.leu") return lanewise<B, F, F>([](T a, T b) { return !(a > b); });
    if (name == "setp.gtu") return lanewise<B, F, F>([](T a, T b) { return !(a <= b); });
    if (name == "setp.geu") return lanewise<B, F, F>([](T a, T b) { return !(a < b); });
    if (name == "setp.num") return lanewise<B, F, F>([](T a, T b) { return !std::isunordered(a, b); });
    if (name == "setp.nan") return lanewise<B, F, F>([](T a, T b) { return std::isunordered(a, b); });
    if (name == "testp.finite") return lanewise<B, F>([](T a) { return std::isfinite(a); });
    if (name == "testp.infinite") return lanewise<B, F>([](T a) { return std::isinf(a); });
    if (name == "testp.number") return lanewise<B, F>([](T a) { return a == a; });
    if (name == "testp.notanumber") return lanewise<B, F>([](T a) { return a != a; });
    return nullptr;
}

template <class To, class From> To clamped(From value) {
    constexpr To LEAST = std::numeric_limits<To>::min(), MOST = std::numeric_limits<To>::max();
    if constexpr (std::is_integral_v<From>) {
        return std::cmp_less(value, LEAST) ? LEAST : std::cmp_greater(value, MOST) ? MOST : To(value);
    } else {
        const To of_nan = sizeof(To) == 8 || sizeof(From) == 8 ? To(1ull << (8 * sizeof(To) - 1)) : 0;
        return value != value ? of_nan : value <= From(LEAST) ? LEAST : value >= From(MOST) ? MOST : To(value);
    }
}

template <class Make> Operation with_any_type(const std::string &type, bool flushes, Make make) {
    if (type == "s8") return make(Integer<int8_t>{});
    if (type == "u8") return make(Integer<uint8_t>{});
    return is_float(type) ? with_float(type, flushes && type == "f32", make) : with_integer(type, make);
}

}  // namespace

Operation float_operation(const std::string &name, const std::string &type, bool flushes) {
    return with_float(type, flushes, [&](auto floating) { return typed_operation(name, floating); });
}

Operation conversion(const std::string &to, const std::string &from, bool flushes, bool saturates) {
    return with_any_type(to, flushes, [&]<class To>(To) {
        return with_any_type(from, flushes, [&]<class From>(From) {
            using Result = typename To::Value;
            if constexpr (std::is_integral_v<Result>)
                if (saturates || is_float(from)) return lanewise<To, From>([](auto a) { return clamped<Result>(a); });
            return lanewise<To, From>([](auto a) { return Result(a); });
        });
    });
}
