"""The `daskclust` command. Heavy imports wait inside the commands, so that help is instant."""

import warnings
from pathlib import Path
from typing import Any

import click

from . import __version__
from .errors import InputError


class _InputFault(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except InputError as error:
                raise _InputFault(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Cluster data larger than memory."""


def _describe(summary: dict[str, Any], folder: str) -> str:
    scores = ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {str(value).lower()}"
        for name, value in summary["scores"].items()
    )
    return (
        f"{summary['job']['model']['algorithm']} found {summary['clusters']:,} clusters in "
        f"{summary['rows']:,} rows of {summary['features']:,} features, "
        f"in {sum(summary['timings'].values()):.1f} s: {scores}.\n"
        f"Results are in {folder}: {', '.join(summary['files'])}, summary.json"
    )


@main.command()
@click.argument("job_file", type=click.Path(path_type=Path))
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a job key.")
@click.option("--overwrite", is_flag=True, help="Replace the result that is in the output folder.")
def run(job_file: Path, settings: tuple[str, ...], overwrite: bool) -> None:
    """Run the job in JOB_FILE."""
    from .jobs.jobfile import read_job
    from .jobs.run import run_job

    job = read_job(job_file, settings)
    summary, ran = run_job(job, overwrite)
    if not ran:
        click.echo("This job is already done, and its input is unchanged.", err=True)
    click.echo(_describe(summary, job.output.path))


@main.command(context_settings={"show_default": True})
@click.argument("path")
@click.option("--rows", type=click.IntRange(1), default=100_000)
@click.option("--features", type=click.IntRange(1), default=16)
@click.option("--clusters", type=click.IntRange(1), default=8)
@click.option("--seed", type=click.IntRange(0), default=0)
def generate(path: str, rows: int, features: int, clusters: int, seed: int) -> None:
    """Write Gaussian clusters and their true labels as a Zarr group at PATH."""
    from .data.locations import public_name
    from .jobs import synthetic

    synthetic.generate(path, rows, features, clusters, seed)
    click.echo(f"Wrote {rows:,} rows of {features:,} features to {public_name(path)}: X, labels")
