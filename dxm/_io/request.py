"""What the user asked `dxm import` for, and that command again with a remedy in it."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from dxm._io.plan import Remedy, UnsettledError


@dataclass(frozen=True)
class Request:
    source: Path | None
    mapping: dict[str, str] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    samples: str | None = None
    resplit: bool = False
    #: The rest of the command line, which the readers only repeat.
    other_arguments: tuple[str, ...] = ()

    def command(self, remedy: Remedy) -> str:
        words = ["dxm", "import"]
        if self.source is not None:
            source = str(self.source)
            words.append(f"./{source}" if source.startswith("-") else source)
        words += self.other_arguments
        for target, address in (self.mapping | remedy.mapping).items():
            if address not in remedy.ignore:
                words += ["--map", f"{target}={address}"]
        for address in (*self.ignore, *remedy.ignore):
            words += ["--ignore", address]
        if samples := remedy.samples or self.samples:
            words += ["--samples", samples]
        if self.resplit:
            words.append("--resplit")
        return shlex.join(words)

    def explain(self, error: UnsettledError) -> str:
        lines = [f"{remedy.when}:\n  {self.command(remedy)}" for remedy in error.remedies]
        return "\n".join([str(error), *lines])
