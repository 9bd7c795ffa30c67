"""How the help is laid out: commands by job, and for each its options and examples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from dxm._cli.options import CLUSTER_OPTIONS


class Command(click.Command):
    """A command whose help lists the cluster's options apart, and ends with examples."""

    def __init__(self, *, examples: Sequence[str], **keywords: Any) -> None:
        super().__init__(**keywords)
        self.examples = examples
        self.params.append(click.Option(["--json"], is_flag=True, help="Print one JSON document."))

    def invoke(self, ctx: click.Context) -> Any:
        """``--json`` is for ``printing``. The other options are the public call's keywords."""
        ctx.meta["json"] = ctx.params.pop("json")
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": [], "Where it runs": []}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and isinstance(parameter, click.Option):
                is_for_cluster = parameter.opts[-1] in CLUSTER_OPTIONS
                sections["Where it runs" if is_for_cluster else "Options"].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(formatter, self.examples)


def command(*examples: str, name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command, examples=examples)


class CommandsByJob(click.Group):
    """A group whose help lists its commands under the jobs that they serve."""

    def __init__(
        self, *, jobs: Mapping[str, Sequence[Command]], examples: Sequence[str], **keywords: Any
    ) -> None:
        commands = [one for job in jobs.values() for one in job]
        super().__init__(commands=commands, **keywords)
        self.jobs = jobs
        self.examples = examples

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, self.commands))
        for title, commands in self.jobs.items():
            rows = [(str(one.name).ljust(longest), one.get_short_help_str(100)) for one in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        _write_examples(formatter, self.examples)


def _write_examples(formatter: click.HelpFormatter, examples: Sequence[str]) -> None:
    with formatter.section("Example" if len(examples) == 1 else "Examples"):
        for example in examples:
            formatter.write(f"  {example}\n")  # never wrapped, so that it can be copied
