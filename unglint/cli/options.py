"""Options that several commands share, and the parser of numeric lists."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unglint.core.choices import BackendName
from unglint.core.errors import InputError

BackendOption = Annotated[BackendName, Option("--backend", help="auto takes the GPU if there is one.")]
StationArgument = Annotated[Path, Argument(metavar="STATION.toml")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
ModelOption = Annotated[
    Path | None, Option("--model", help="An ONNX model, or `bundled`. Any defect over its threshold rejects.")
]
RecipeOption = Annotated[Path | None, Option("--recipe", help="A recipe, with its model and rules.")]
MinScoreOption = Annotated[
    float | None, Option("--min-score", min=0, max=1, help="Use this threshold in place of the model's.")
]


def parse_number_list(text: str | None, option_name: str) -> list[float] | None:
    """Parse a list such as `0,45,90` or `1/4000, 0.5`. An absent option gives None."""
    if text is None:
        return None
    values = []
    for token in text.replace(",", " ").split():
        numerator, slash, denominator = token.partition("/")
        try:
            values.append(float(numerator) / float(denominator) if slash else float(numerator))
        except (ValueError, ZeroDivisionError):
            raise InputError(
                f"{option_name} has {token!r}, which is not a number. Write a list such as 0.5,1/4000."
            ) from None
    return values
