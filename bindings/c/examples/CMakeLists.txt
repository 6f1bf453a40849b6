cmake_minimum_required(VERSION 3.16)
project(wgnn_examples C CXX)
find_package(wgnn 0.1 REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE wgnn::wgnn)

add_executable(rings rings.cpp)
target_compile_features(rings PRIVATE cxx_std_17)
target_link_libraries(rings PRIVATE wgnn::static)

add_executable(frames frames.cpp)
target_compile_features(frames PRIVATE cxx_std_20)
target_link_libraries(frames PRIVATE wgnn::wgnn)
