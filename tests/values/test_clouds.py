import pytest

from llamalift.values.clouds import CLOUDS, cloud_values, clouds_with_key, kind_of, likely_cloud


@pytest.mark.parametrize(
    ("machine_id", "cloud"),
    [("i-0abc", "aws"), ("0123456789abcdef" * 2, "lambda"), ("of no known form", "quantacloud")],
)
def test_an_ids_form_tells_its_likely_cloud(machine_id, cloud):
    assert likely_cloud(machine_id).name == cloud


@pytest.mark.parametrize(
    ("key", "clouds"),
    [
        ("host", ["ssh", "slurm"]),
        ("slurm", ["slurm"]),
        ("image", ["aws", "lambda", "runpod", "vast"]),
        ("region", list(CLOUDS)),
    ],
)
def test_the_rows_tell_who_has_a_use_for_a_key(key, clouds):
    assert clouds_with_key(key) == clouds


def test_only_the_clouds_have_offers():
    assert [name for name in cloud_values() if kind_of(name).has_offers] == list(CLOUDS)


@pytest.mark.parametrize(("image", "cloud"), [("ami-1", "aws"), ("gpu-base-22-04", "lambda")])
def test_an_image_is_of_one_cloud(image, cloud):
    assert [row.name for row in CLOUDS.values() if row.has_image(image)] == [cloud]
