import pytest
from expecttest import assert_expected_inline

from dtensor_fixes._process import CATALOG
from dtensor_fixes.export.regression_test import make_test


def opening_of_test(fix_id):
    """From the class, or else the test function, to the reproducer's first statement."""
    fix = CATALOG.find(fix_id)
    text = make_test(fix, CATALOG.reproducer_module(fix)).text
    assert "isolated" not in text and "NotApplicable" not in text
    return text.partition("torch.manual_seed(0)")[0].rpartition("\n\n\n")[2].rstrip(" ")


def test_real_ranks_come_from_torchs_own_base_class():
    assert_expected_inline(
        opening_of_test("strided-gather"),
        """\
class TestStridedGather(DTensorTestBase):
    @property
    def world_size(self) -> int:
        return 2

    @property
    def device_type(self) -> str:
        return "cpu"

    @with_comms(backend="gloo")
    @torch._dynamo.config.patch(DYNAMO_CONFIG)
    def test_strided_gather(self) -> None:
""",
    )


def test_a_fake_group_keeps_its_rank():
    assert_expected_inline(
        opening_of_test("strided-row-order"),
        """\
class TestStridedRowOrder(TestCase):
    def setUp(self) -> None:
        super().setUp()
        dist.init_process_group("fake", store=FakeStore(), rank=7, world_size=8)
        self.addCleanup(dist.destroy_process_group)

    def test_strided_row_order(self) -> None:
""",
    )


def test_another_library_gets_a_plain_function():
    assert opening_of_test("vllm-split-graph").endswith("\ndef test_vllm_split_graph() -> None:\n")


def test_another_library_gets_its_fake_group_from_a_fixture():
    text = make_test(fix := CATALOG.find("interleaved-resharding"), CATALOG.reproducer_module(fix)).text
    assert_expected_inline(
        text[text.index("@pytest.fixture") : text.index("def test_")].rstrip(),
        """\
@pytest.fixture(autouse=True)
def fake_process_group() -> Iterator[None]:
    dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    yield
    dist.destroy_process_group()""",
    )


@pytest.mark.parametrize(
    "fix_id, path",
    [
        ("logsumexp-keepdim", "test/distributed/tensor/test_logsumexp_keepdim.py"),
        ("unused-output-gradient", "test/distributed/tensor/test_unused_output_gradient.py"),
        ("mislabelled-chunks", "test/distributed/checkpoint/test_mislabelled_chunks.py"),
        ("fsdp-over-interleaved", "test/distributed/_composable/fsdp/test_fsdp_over_interleaved.py"),
        ("split-one-chunk-inductor", "test/inductor/test_split_one_chunk_inductor.py"),
        ("copy-overlap", "test/dynamo/test_copy_overlap.py"),
        ("vllm-split-graph", None),
    ],
)
def test_a_test_goes_beside_its_kin(fix_id, path):
    fix = CATALOG.find(fix_id)
    assert make_test(fix, CATALOG.reproducer_module(fix)).path == path
