"""The verdict that a perfect detector would give on a simulated part."""

import numpy as np

from unglint.inference.defect import Defect
from unglint.inspection.geometry import intersects_box
from unglint.inspection.inspector import Inspector
from unglint.inspection.result import Verdict
from unglint.inspection.rules import evaluate_rules
from unglint.sim.optics import project_visible_defects
from unglint.sim.part import SimulatedPart


def compute_true_verdict(part: SimulatedPart, inspector: Inspector) -> Verdict:
    """Apply the recipe's rules to the part's known defects."""
    pipeline = inspector.get_pipeline(inspector.cameras[0])
    region = pipeline.settings.region
    findings = [
        pipeline.measure_defect(view, Defect(label.name, 1.0, label.box), [outline])
        for view, view_deg in enumerate(inspector.recipe.capture.views_deg or [0.0])
        for label, outline in project_visible_defects(part, view_deg)
        if region is None or intersects_box(np.array(region), label.box)
    ]
    return evaluate_rules(inspector.recipe.rules, findings, []).verdict
