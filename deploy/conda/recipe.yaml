# rattler-build build --recipe deploy/conda
# The CUDA plugins are built if nvcc is on the PATH.
package:
  name: gstage
  version: 0.1.0

source:
  path: ../..

build:
  dynamic_linking:
    missing_dso_allowlist: ["**/libcuda.so*"]
  script:
    - >-
      cmake -S . -B conda-build -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=$PREFIX
      -DCMAKE_INSTALL_LIBDIR=lib -DPython_EXECUTABLE=$PYTHON -DGSTAGE_PYTHON_DIRECTORY=$SP_DIR
      -DGSTAGE_PYTHON=ON -DGSTAGE_UCX=ON -DGSTAGE_MPI=OFF -DGSTAGE_KOKKOS=OFF -DGSTAGE_TESTS=OFF
      -DGSTAGE_EXAMPLES=OFF
    - cmake --build conda-build --target install

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - cmake
    - ninja
    - pkg-config
  host: [c-blosc2, libsodium, libuv, msgpack-c, python, ucx, xxhash, yaml, zeromq, zstd]
  run: [libmsgpack-c, numpy, python]

tests:
  - script:
      - gstage doctor
      - gstage run -- python -c "import gstage; gstage.Writer('s').close()"

about:
  license: MIT
  license_file: LICENSE
  summary: Stages arrays from GPU simulations to analysis and visualization programs
