# SPDX-License-Identifier: LGPL-2.1-or-later
# A user's project. tests/install/check puts the manual's programs beside it.
cmake_minimum_required(VERSION 3.10)
project(user C)

find_package(cowshm 999 QUIET)
if(cowshm_FOUND)
  message(FATAL_ERROR "a version that is too old was accepted")
endif()
find_package(cowshm 0.1 REQUIRED)
find_package(cowshm REQUIRED)

add_executable(c_shared example1.c)
target_link_libraries(c_shared cowshm::cowshm)
add_executable(c_static example1.c)
target_link_libraries(c_static cowshm::static)

enable_language(CXX)
set(CMAKE_CXX_STANDARD 11) # the target raises it
add_executable(cpp example.cpp)
target_link_libraries(cpp cowshm::cpp)
