# What a portable wheel is built with: the libraries, and compilers that aim at glibc 2.28.
name: gstage-wheel
channels:
  - conda-forge
dependencies:
  - c-blosc2
  - libsodium
  - libuv
  - msgpack-c
  - ucx=1.18.*    # The machine's own UCX is used at run time, and may be any later one.
  - xxhash
  - yaml
  - zeromq=4.3.4  # Later builds need a libstdc++ that such machines lack.
  - gcc_linux-64=12
  - gxx_linux-64=12
  - sysroot_linux-64=2.28
  - pkg-config
