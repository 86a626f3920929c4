import click

from . import events, tools  # noqa: F401 (they register their cases)
from .rig import CASES, fresh_rig


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...]) -> None:
    """Time each feature on a Redis of its own, with Redis's slowest script in that case."""
    for name in names or CASES:
        case, redis_options = CASES[name]
        click.echo(name)
        with fresh_rig(redis_options) as rig:
            for label, value, unit in case(rig):
                show(label, value, unit)
            show(*rig.slowest_script())


def show(label: str, value: float, unit: str) -> None:
    click.echo(f"  {label:<48}{value:>10,.{0 if value >= 100 else 2}f} {unit}")


main()
