from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from unglint.datasets.sample import Label, Sample
from unglint.evaluation.split import split_by_part


def create_sample(index, part_id, class_name):
    """Create a sample with one label, or a clean sample if `class_name` is empty."""
    labels = (Label(class_name, (0, 0, 5, 5)),) if class_name else ()
    return Sample(Path(f"{index}.png"), (9, 9), labels, str(part_id))


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["", "pit", "crack"])), min_size=1), st.integers(0, 9))
def test_split_has_disjoint_parts_and_retains_every_class_in_training(rows, seed):
    samples = [create_sample(index, *row) for index, row in enumerate(rows)]
    training_samples, held_out_samples = split_by_part(samples, seed)
    assert len(training_samples) + len(held_out_samples) == len(samples)
    assert not {sample.part for sample in training_samples} & {sample.part for sample in held_out_samples}
    assert {sample.labels for sample in training_samples} == {sample.labels for sample in samples}


def test_default_split_holds_out_a_fifth_of_every_class():
    class_names = ["pit"] * 100 + [""] * 200 + ["crack"] * 5
    _, held_out_samples = split_by_part([create_sample(index, index, name) for index, name in enumerate(class_names)])
    held_out_names = [sample.labels[0].name if sample.labels else "" for sample in held_out_samples]
    assert [held_out_names.count(name) for name in ("pit", "", "crack")] == [20, 40, 1]
