cmake_minimum_required(VERSION 3.18)
project(euler C)

find_package(cyxla 0.1 REQUIRED)
add_executable(euler euler.c)
target_link_libraries(euler PRIVATE cyxla::cyxla)
