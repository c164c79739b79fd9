import pytest

from streams.model.gpu_models import matching_models

H100, A100, SMALL_A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-SXM4-40GB"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("H100", [H100]),
        ("h100 80gb", [H100]),
        ("A100", [SMALL_A100, A100]),
        ("A10", []),
        ("T4", ["T4"]),
        ("t4", ["T4"]),
        ("-", []),
    ],
)
def test_a_name_matches_the_exact_model_or_whole_words(name, expected):
    assert matching_models(name, [H100, A100, SMALL_A100, "NVIDIA-A10G", "T4", "Tesla-T4", ""]) == expected
