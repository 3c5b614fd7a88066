# An ordinary Halide project, which knows nothing of the plugin. docs/cpp.md gates it in two commands.
cmake_minimum_required(VERSION 3.28)
project(filters CXX)
set(CMAKE_CXX_STANDARD 17)
find_package(Halide REQUIRED)

add_halide_generator(filters.generator SOURCES filter_generators.cpp)

add_halide_library(blur_narrow FROM filters.generator GENERATOR box_blur PARAMS radius=1)
add_halide_library(blur_wide FROM filters.generator GENERATOR box_blur PARAMS radius=3
                   FEATURES no_asserts no_bounds_query)
add_halide_library(tone_map FROM filters.generator)

add_executable(develop develop.cpp curve.cpp)
target_link_libraries(develop PRIVATE blur_narrow blur_wide tone_map)
