// The values of CUresult that the emulated driver returns.
#pragma once
#include <string>

#define STATUSES(X)                                                                                                    \
    X(SUCCESS, 0)                                                                                                      \
    X(INVALID_VALUE, 1)                                                                                                \
    X(OUT_OF_MEMORY, 2)                                                                                                \
    X(NOT_INITIALIZED, 3)                                                                                              \
    X(DEVICE_UNAVAILABLE, 46)                                                                                          \
    X(NO_DEVICE, 100)                                                                                                  \
    X(INVALID_DEVICE, 101)                                                                                             \
    X(INVALID_CONTEXT, 201)                                                                                            \
    X(INVALID_PTX, 218)                                                                                                \
    X(INVALID_HANDLE, 400)                                                                                             \
    X(NOT_FOUND, 500)                                                                                                  \
    X(NOT_READY, 600)                                                                                                  \
    X(ILLEGAL_ADDRESS, 700)                                                                                            \
    X(LAUNCH_OUT_OF_RESOURCES, 701)                                                                                    \
    X(MISALIGNED_ADDRESS, 716)                                                                                         \
    X(LAUNCH_FAILED, 719)                                                                                              \
    X(NOT_SUPPORTED, 801)                                                                                              \
    X(STREAM_CAPTURE_UNSUPPORTED, 900)

#define AS_ENUMERATOR(name, value) name = value,
enum Status : int { STATUSES(AS_ENUMERATOR) };

// Thrown from anywhere. The entry point returns the status, and prints the reason if there is one.
struct Error {
    int status;
    std::string reason = "";
};

inline void require(bool condition, Status otherwise = INVALID_VALUE) {
    if (!condition) throw Error{otherwise};
}

[[noreturn]] inline void unsupported(const std::string &what) {
    throw Error{NOT_SUPPORTED, "the emulator does not know " + what};
}
