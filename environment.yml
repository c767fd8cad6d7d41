# What `./dev` installs when the libraries are not on the machine. Compilers and CUDA are the
# machine's own.
name: gstage
channels:
  - conda-forge
dependencies:
  - c-blosc2
  - libsodium
  - libuv
  - msgpack-c
  - openmpi
  - ucx>=1.22
  - xxhash
  - yaml
  - zeromq
  - cmake>=3.24
  - ninja
  - pkg-config
  # For the Python package and the tests
  - cmocka
  - python=3.12
  - numpy
  - pytest
  - pytest-timeout
  - pip
  # For the ADIOS2 engine, which then serves any build of that version
  - pip:
      - adios2==2.12.*; platform_machine == 'x86_64'
