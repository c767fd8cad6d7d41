"""From a checkout, with this file as packages/gstage/package.py of a Spack repository:

spack dev-build gstage@0.1.0 +cuda cuda_arch=90
"""

from spack.package import CMakePackage, CudaPackage, depends_on, extends, variant, version


class Gstage(CMakePackage, CudaPackage):
    """Stages arrays from GPU simulations to analysis and visualization programs."""

    has_code = False
    version("0.1.0")

    variant("fortran", default=True, description="Build the Fortran modules")
    variant("kokkos", default=False, description="Build the Kokkos backend")
    variant("mpi", default=True, description="Build libgstage_mpi")
    variant("python", default=True, description="Build the Python package")
    variant("ucx", default=True, description="Build the UCX plugin")

    for tool in ("c", "cxx", "cmake@3.24:", "pkgconfig"):
        depends_on(tool, type="build")
    for library in ("c-blosc2@2.10:", "libsodium", "libuv@1.44:", "libyaml", "libzmq+libsodium"):
        depends_on(library)
    for library in ("msgpack-c@6:", "xxhash@0.8:", "zstd"):
        depends_on(library)
    depends_on("cuda@12:", when="+cuda")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("kokkos@3.4:4.6 +pic", when="+kokkos")
    depends_on("mpi", when="+mpi")
    depends_on("ucx@1.18:", when="+ucx")
    extends("python@3.11:", when="+python")
    depends_on("py-numpy", type="run", when="+python")

    def cmake_args(self) -> list[str]:
        parts = ("cuda", "fortran", "kokkos", "mpi", "python", "ucx")
        arguments = [self.define_from_variant(f"GSTAGE_{part.upper()}", part) for part in parts]
        if self.spec.satisfies("+cuda"):
            architectures = self.spec.variants["cuda_arch"].value
            arguments.append(self.define("CMAKE_CUDA_ARCHITECTURES", architectures))
        if self.spec.satisfies("+python"):
            site = self.spec["python"].package.platlib
            arguments.append(self.define("GSTAGE_PYTHON_DIRECTORY", site))
        return [*arguments, self.define("GSTAGE_TESTS", False)]
