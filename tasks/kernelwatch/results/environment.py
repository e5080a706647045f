"""What was really loaded, and on which device."""

from pydantic import PositiveFloat

from kernelwatch.support.records import Record


class Build(Record):
    """A package as it was really loaded."""

    version: str | None = None
    commit: str | None = None
    code_sha256: str
    binaries: dict[str, str] = {}
    helpers: dict[str, str] = {}
    """For a function in a file of its own, the hashes of the modules beside it that were loaded."""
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
            earlier = builds.get(package, build)
            both = {"binaries": earlier.binaries | build.binaries, "helpers": earlier.helpers | build.helpers}
            builds[package] = build.model_copy(update={key: dict(sorted(each.items())) for key, each in both.items()})
        return later.model_copy(update={"builds": builds})

    def flattened(self) -> dict[str, str]:
        """Everything that could explain a change, as lines to diff."""
        flat = {"device": self.device, **self.facts}
        for package, build in self.builds.items():
            flat[f"{package} code"] = build.code_sha256[:12]
            flat |= {f"{package} {name}": digest[:12] for name, digest in build.binaries.items()}
            flat |= {name: digest[:12] for name, digest in build.helpers.items()}
            named = {package: build.version, f"{package} commit": build.commit}
            flat |= {key: value for key, value in named.items() if value}
        return flat
