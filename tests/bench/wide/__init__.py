"""Every route and command, at a usual size and at ten times that, to show what is slow or worse than linear."""

from functools import partial

from tests.bench.compare import Case
from tests.bench.wide import crowds, media, tensors, weights
from tests.bench.wide.probe import measure_growth


def cases() -> list[Case]:
    scenes = [*tensors.SCENES, *weights.SCENES, *crowds.SCENES, *media.SCENES]
    return [Case(scene.name, partial(measure_growth, scene)) for scene in scenes]
