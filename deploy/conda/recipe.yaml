# rattler-build build --recipe deploy/conda -c conda-forge --output-dir ~/channel
# micromamba create -n gstage -c ~/channel -c conda-forge gstage
package:
  name: gstage
  version: 0.1.0

source:
  path: ../..

build:
  dynamic_linking:
    missing_dso_allowlist: ["**/libcuda.so*", "**/libadios2_core.so*"]
  script:
    - >-
      cmake -S . -B conda-build -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=$PREFIX
      -DCMAKE_INSTALL_LIBDIR=lib -DPython_EXECUTABLE=$PYTHON -DGSTAGE_PYTHON_DIRECTORY=$SP_DIR
      -DGSTAGE_CUDA=ON -DGSTAGE_FORTRAN=ON -DGSTAGE_PYTHON=ON -DGSTAGE_UCX=ON -DGSTAGE_MPI=OFF
      -DGSTAGE_ADIOS2=ON -DGSTAGE_KOKKOS=OFF -DGSTAGE_TESTS=OFF -DGSTAGE_EXAMPLES=OFF
    - cmake --build conda-build --target install

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ compiler('cuda') }}
    - ${{ compiler('fortran') }}
    - ${{ stdlib('c') }}
    - cmake
    - ninja
    - pkg-config
  host: [c-blosc2, libadios2 2.12.* nompi*, libsodium, libuv, msgpack-c, python, ucx, xxhash, yaml, zeromq]
  run: [numpy, python]
  ignore_run_exports:
    by_name: [cuda-version, xxhash, libadios2] # two are linked in, and ADIOS2 is the program's own

tests:
  - script:
      - export GSTAGE_DIR=$(mktemp -d)
      - gstage doctor
      - |
        gstage run -- python - <<END
        import gstage
        with gstage.Writer("flow") as writer, writer.step() as step:
            step.put("u", [1.0, 2.0])
        with gstage.Reader("flow") as reader:
            assert [step["u"][...].sum() for step in reader] == [3]
        END
  - package_contents:
      lib: [gstage_backend_cuda, gstage_client_cuda, gstage_decoder_cuda, gstage_fortran, gstage_transport_ucx]

about:
  license: MIT
  license_file: LICENSE
  summary: Stages arrays from GPU simulations to analysis and visualization programs
