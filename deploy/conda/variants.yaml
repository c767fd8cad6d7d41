# rattler-build reads this beside the recipe. CUDA 12 code runs on CUDA 13's driver too.
c_compiler_version: ["14"]
cxx_compiler_version: ["14"]
fortran_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["12.9"]
python: ["3.12"]
