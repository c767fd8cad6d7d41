"""For Spack 1.0 and later. From the top of a checkout:

spack repo create ~/recipes local && spack repo add ~/recipes/spack_repo/local
install -D deploy/spack/package.py ~/recipes/spack_repo/local/packages/gstage/package.py
spack dev-build gstage@0.1.0 +cuda cuda_arch=90
"""

from spack.package import depends_on, extends, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Gstage(CMakePackage, CudaPackage):
    """Stages arrays from GPU simulations to analysis and visualization programs."""

    license("MIT")

    has_code = False
    version("0.1.0")

    variant("adios2", default=False, description="Build the ADIOS2 engine")
    variant("fortran", default=True, description="Build the Fortran modules")
    variant("kokkos", default=False, description="Build the Kokkos backend")
    variant("mpi", default=True, description="Build libgstage_mpi")
    variant("python", default=True, description="Build the Python package")
    variant("ucx", default=True, description="Build the UCX plugin")

    for tool in ("c", "cxx", "cmake@3.24:", "pkgconfig"):
        depends_on(tool, type="build")
    for library in ("c-blosc2@2.10:", "libsodium", "libuv@1.44:", "libyaml", "libzmq+libsodium"):
        depends_on(library)
    for library in ("msgpack-c@3.1:", "xxhash@0.8:"):
        depends_on(library)
    depends_on("adios2@2.12 +shared", when="+adios2")
    depends_on("cuda@12:", when="+cuda")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("kokkos@3.4:4.6 +pic", when="+kokkos")
    depends_on("mpi", when="+mpi")
    depends_on("ucx@1.18:", when="+ucx")
    extends("python@3.11:", when="+python")
    depends_on("py-numpy", type="run", when="+python")

    def cmake_args(self) -> list[str]:
        parts = ("adios2", "cuda", "fortran", "kokkos", "mpi", "python", "ucx")
        arguments = [self.define_from_variant(f"GSTAGE_{part.upper()}", part) for part in parts]
        # Without cuda_arch, the project's own list of architectures applies.
        if self.spec.satisfies("+cuda") and not self.spec.satisfies("cuda_arch=none"):
            architectures = self.spec.variants["cuda_arch"].value
            arguments.append(self.define("CMAKE_CUDA_ARCHITECTURES", architectures))
        if self.spec.satisfies("+python"):
            site = self.spec["python"].package.platlib
            arguments.append(self.define("GSTAGE_PYTHON_DIRECTORY", site))
        return [*arguments, self.define("GSTAGE_TESTS", False)]
