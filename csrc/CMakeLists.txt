cmake_minimum_required(VERSION 3.18)
project(vreid_infer LANGUAGES CXX)

if(NOT IS_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/../vreid_infer/train")
  message(FATAL_ERROR "vreid_infer/train must be a symbolic link. Clone with: git clone -c core.symlinks=true")
endif()
if(MSVC)
  message(FATAL_ERROR "The image kernels use GCC vector extensions. Build with GCC or Clang.")
endif()

set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

pybind11_add_module(_native NO_EXTRAS bindings.cpp crop_bindings.cpp kernels.cpp ranking_bindings.cpp scan.cpp)
target_compile_features(_native PRIVATE cxx_std_17)
# Without -fno-trapping-math, loops that hold a float minimum stay scalar.
target_compile_options(_native PRIVATE -O3 -fno-trapping-math -ffp-contract=fast -Wall -Wextra -Wno-psabi)
target_link_libraries(_native PRIVATE Threads::Threads)
install(TARGETS _native LIBRARY DESTINATION vreid_infer)

# The CUDA code ships as source. It is compiled on the machine that has the GPU.
install(FILES portable.h launch.h triangle.h crop.h perspective.h gpu_kernels.cu plugin.cu DESTINATION vreid_infer/csrc)
