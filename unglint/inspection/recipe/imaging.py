"""The `[imaging]` table: how frames become the image that a model receives."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveFloat

from unglint.core.choices import Representation
from unglint.files.settings import RelativePath, Settings
from unglint.inspection.recipe.fields import normalise_keyword
from unglint.kernels.enhance import EnhancementStep


class ImagingSettings(Settings):
    """The corrections, fusion, tone mapping and enhancement of one camera's frames."""

    representation: Representation = "log"
    threshold_k: float | None = Field(None, ge=0)
    exposure_ratio: PositiveFloat = 1.0
    polarisation_channels: bool = False
    steps: tuple[Annotated[EnhancementStep, BeforeValidator(normalise_keyword)], ...] = ()
    dark_frame: RelativePath | None = None
    flat_field: RelativePath | None = None
    response: RelativePath | None = None
    polarised_lamp: bool = False
    max_shift_px: float = Field(4.0, ge=0, le=12)

    @property
    def signature(self) -> str:
        """The settings that change a model's input. A model runs only with the signature that it was trained with."""
        terms: list[str] = [self.representation, *self.steps]
        if self.threshold_k is not None:
            terms.append(f"K={self.threshold_k:g}")
        if self.exposure_ratio != 1:
            terms.append(f"ratio={self.exposure_ratio:g}")
        if self.polarisation_channels:
            terms.append("polarisation")
        return "+".join(terms)

    @classmethod
    def from_signature(cls, signature: str) -> "ImagingSettings":
        """Parse a `signature`. The settings that it does not include take their defaults."""
        representation, *terms = signature.split("+")
        parameters = dict(term.split("=") for term in terms if "=" in term)
        return cls.model_validate(
            {
                "representation": representation,
                "steps": [term for term in terms if "=" not in term and term != "polarisation"],
                "threshold_k": parameters.get("K"),
                "exposure_ratio": parameters.get("ratio", 1),
                "polarisation_channels": "polarisation" in terms,
            }
        )

    @property
    def is_display_referred(self) -> bool:
        """Whether pixel values range from 0 to 1, instead of being in the camera's units."""
        return self.representation != "log" or "stretch" in self.steps
