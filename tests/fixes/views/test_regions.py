import torch
from hypothesis import given
from hypothesis import strategies as st

from dtensor_fixes.fixes.views.gathered_view_writes.memory import region_of
from dtensor_fixes.fixes.views.gathered_view_writes.regions import (
    Intervals,
    Region,
    box_around,
    box_of,
    regions_overlap,
)

STORAGE = torch.arange(400)
regions = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 25)), max_size=3).flatmap(
    lambda dims: st.builds(Region, *(st.just(tuple(dim[n] for dim in dims)) for n in (0, 1)), st.integers(0, 40))
)
steps = st.sampled_from(
    [
        lambda x: x[1:],
        lambda x: x[::2],
        lambda x: x[:2],
        lambda x: x.movedim(0, -1),
        lambda x: x.flatten(),
        lambda x: x.unflatten(0, (2, -1)) if len(x) % 2 == 0 else x,
        lambda x: x.diagonal() if x.ndim > 1 else x,
        lambda x: x[-1] if x.ndim > 1 else x,
    ]
)


def elements(region):
    return set(STORAGE.as_strided(*region).flatten().tolist())


@given(regions, regions)
def test_overlap_is_exact(a, b):
    assert regions_overlap(a, b) == bool(elements(a) & elements(b))


@given(st.lists(steps, max_size=5), st.booleans())
def test_boxes_have_the_elements_of_the_view(view_steps, has_gaps):
    view = whole = STORAGE[:120].view(4, 6, 5)[..., : 4 if has_gaps else 5]
    for step in view_steps:
        taken = step(view)
        view = taken if taken.numel() and torch._C._is_alias_of(taken, whole) else view
    view, whole = region_of(view), region_of(whole)
    box = box_of(view, whole)
    assert box is None or elements(whole.part(box)) == elements(view)
    assert elements(whole.part(box_around(view, whole))) >= elements(view)


def test_slices_and_reshapes_of_them_are_boxes():
    whole = STORAGE[:120].view(4, 6, 5)
    for view in (whole.view(-1), whole[:, -1], whole[1:3, ::2].mT, whole.view(24, 5)[6:18, 1], whole[2, 3, 4]):
        assert box_of(region_of(view), region_of(whole)) is not None


@given(st.lists(regions, unique=True), regions)
def test_intervals_find_all_that_overlap(spans, asked):
    intervals = Intervals()
    for span in spans:
        intervals.add(span, span)
    for span in spans[::2]:
        intervals.remove(span, span)
    overlapping = {span for span in spans[1::2] if span.offset <= asked.last and asked.offset <= span.last}
    near, everywhere = (set().union(*intervals.near(span)) for span in (asked, None))
    assert overlapping <= near <= everywhere == set(spans[1::2])
