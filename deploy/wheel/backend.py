"""The build backend: scikit-build-core, with the libraries before it and auditwheel after it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403  (the hooks that stay as they are)

HERE = Path(__file__).parent


def use_portable_tools(prefix: Path) -> None:
    """Installs environment.yml, and has the build take its compilers and libraries."""
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        sys.exit(
            "gstage: a portable wheel, or any wheel where pkg-config does not find the libraries "
            "that docs/building.md lists, needs micromamba, mamba or conda on the PATH"
        )
    subprocess.run(
        [tool, "env", "create", "--quiet", "--prefix", prefix, "--file", HERE / "environment.yml"],
        env=os.environ | {"CONDA_ALWAYS_YES": "true", "MAMBA_ALWAYS_YES": "true"},
        check=True,
    )
    (cc,), (cxx,) = (prefix.glob(f"bin/*-conda-linux-gnu-{name}") for name in ("gcc", "g++"))
    os.environ.update(
        CC=str(cc),
        CXX=str(cxx),
        CUDAHOSTCXX=str(cxx),
        # Debian keeps one of Python's headers there, where these compilers would not look.
        CFLAGS="-idirafter /usr/include",
        LDFLAGS=f"-Wl,-rpath-link,{prefix}/lib -static-libstdc++",
        CMAKE_PREFIX_PATH=str(prefix),
        PKG_CONFIG=str(prefix / "bin/pkg-config"),
        PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"),
    )


def with_manylinux_tag(wheel: Path) -> Path:
    """The libraries are bundled already, so auditwheel only verifies the wheel and names it."""
    audited = wheel.parent / "audited"
    audit = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", audited, wheel]
    if subprocess.run(audit, check=False).returncode == 0:
        (named,) = audited.iterdir()
        if parse_wheel_filename(named.name)[3] & set(sys_tags()):
            return named
    # It may have been built with a site's own compiler, or for this processor.
    print("gstage: this wheel is for this machine only; see docs/deployment.md", file=sys.stderr)
    return wheel


def build_wheel(  # type: ignore[no-redef]
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    is_portable = os.environ.get("GSTAGE_PORTABLE_WHEEL", "") not in ("", "0")
    has_libraries = ["bash", HERE.parents[1] / "dev", "probe"]
    with tempfile.TemporaryDirectory() as scratch:
        if is_portable or subprocess.run(has_libraries, check=False).returncode:
            use_portable_tools(Path(scratch, "tools"))
        built = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        wheel = with_manylinux_tag(built)
        shutil.copy(wheel, wheel_directory)
    return wheel.name
