"""What was really loaded, and on which device."""

from pydantic import PositiveFloat

from kernelwatch.support.records import Record


class Build(Record):
    """A package as it was really loaded."""

    version: str | None = None
    commit: str | None = None
    code_sha256: str
    binaries: dict[str, str] = {}
    imports: dict[str, str] = {}
    """For a user's own code, the version or else the hash of each module that it imports."""
    path: str
    source: str | None = None
    source_sha256: str | None = None


COPY_BYTES, MATMUL_SIDE = 2**29, 4096


class Yardstick(Record):
    """Fixed work, timed to tell how fast the card itself is."""

    copy_ms: PositiveFloat
    matmul_ms: PositiveFloat


class Environment(Record):
    device: str
    """The GPU's model, or `cpu`."""
    facts: dict[str, str] = {}
    builds: dict[str, Build] = {}
    packages: dict[str, str] = {}
    """The versions of all that is installed, when two environments are compared."""

    @property
    def has_gpu(self) -> bool:
        return self.device != "cpu"

    def along_with(self, later: "Environment") -> "Environment":
        """No one process need load every package, or every binary of one."""
        builds = dict(self.builds)
        for package, build in later.builds.items():
            binaries = (builds[package].binaries if package in builds else {}) | build.binaries
            builds[package] = build.model_copy(update={"binaries": dict(sorted(binaries.items()))})
        return later.model_copy(update={"builds": builds})

    def flattened(self) -> dict[str, str]:
        """Everything that could explain a change, as lines to diff."""
        flat = {"device": self.device, **self.facts}
        for package, build in self.builds.items():
            flat[f"{package} code"] = build.code_sha256[:12]
            flat |= {f"{package} {name}": digest[:12] for name, digest in build.binaries.items()}
            flat |= build.imports
            named = {package: build.version, f"{package} commit": build.commit}
            flat |= {key: value for key, value in named.items() if value}
        return flat

    def beside(self, other: "Environment") -> dict[str, str]:
        """`flattened`, such that what only one of the two recorded does not seem to be absent from the other."""
        builds = dict(self.builds)
        for package, build in self.builds.items():
            if build.version and not (package in other.builds and other.builds[package].imports):
                builds[package] = build.model_copy(update={"imports": {}})
        installed = {name: version for name, version in self.packages.items() if name in other.packages}
        unmatched = {f"{name} code" for name, build in builds.items() if not (name in other.builds or build.source)}
        flat = installed | self.model_copy(update={"builds": builds}).flattened()
        return {name: value for name, value in flat.items() if name not in unmatched}
