"""A proposed change."""

from kernelwatch.support.records import Record

INSTALLED = "the installed build"


class Bump(Record):
    """Of a source, a Python environment or the image."""

    base: str | None = None
    head: str | None = None
    image: str | None = None
    base_python: str | None = None
    head_python: str | None = None
    is_shared: bool = False
    """The sources are of a package that all kernels share, and each kernel keeps its own."""

    @property
    def is_of_environments(self) -> bool:
        return self.is_shared or bool(self.head_python and not self.head)

    @property
    def base_name(self) -> str:
        own = "this environment" if self.is_of_environments else INSTALLED
        return " in ".join(filter(None, [self.base, self.base_python])) or own

    @property
    def head_name(self) -> str:
        return " in ".join(filter(None, [self.head, self.head_python, self.image]))
