"""Spack's recipe. It builds the checkout that holds it."""

from pathlib import Path
from types import ModuleType

from spack.package import (
    EnvironmentModifications,
    Executable,
    HeaderList,
    LibraryList,
    Prefix,
    Spec,
    depends_on,
    find_headers,
    find_libraries,
    license,
    provides,
    requires,
    version,
)
from spack_repo.builtin.build_systems.generic import Package


class Weft(Package):
    """MPI, OpenSHMEM, NVSHMEM and NCCL in one library. It loads CUDA, UCX, libfabric and PMIx at run time."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("Apache-2.0 OR MIT")
    version("main", branch="main")

    provides("mpi@:5.0")
    requires("platform=linux")
    depends_on("c", type="build")
    depends_on("rust@1.92:", type="build")

    sanity_check_is_file = ["bin/weft", "include/mpi.h", "lib/libweft.so"]

    def install(self, spec: Spec, prefix: Prefix) -> None:
        cargo = Executable(spec["rust"].prefix.bin.cargo)
        cargo.add_default_env("CARGO_HOME", str(Path(self.stage.path) / "cargo"))
        cargo("run", "--locked", "--package", "xtask", "--", "install", "--prefix", prefix)

    @property
    def headers(self) -> HeaderList:
        return find_headers("mpi", self.prefix.include)

    @property
    def libs(self) -> LibraryList:
        return find_libraries("libmpi_abi", self.prefix.lib)

    def setup_dependent_package(self, module: ModuleType, dependent_spec: Spec) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpifc = self.spec.mpif77 = self.prefix.bin.mpifort

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        # `spack test run` finds the wrappers of any provider of `mpi` through these.
        for wrapper in ["mpicc", "mpicxx", "mpif77", "mpif90"]:
            env.set(wrapper.upper(), self.prefix.bin.join(wrapper))

    def setup_dependent_build_environment(self, env: EnvironmentModifications, dependent_spec: Spec) -> None:
        # The wrappers must run the dependent's own compilers. It has only those of its languages.
        compilers = vars(dependent_spec.package.module)
        for language in ["cc", "cxx", "fc"]:
            if compiler := compilers.get(f"spack_{language}"):
                env.set(f"WEFT_{language.upper()}", compiler)
