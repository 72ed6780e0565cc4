"""GPU names, as nvidia-smi, clouds and people write them."""

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from llamalift.values.catalog.cards import CARDS
from llamalift.values.catalog.gpus import (
    capability,
    find_gpu,
    is_amd,
    is_named,
    memory_mib,
    suggest_gpu,
)


@pytest.mark.parametrize(
    ("name", "reported_mib", "compute"),
    [
        ("NVIDIA GeForce RTX 3090", 24576, "8.6"),
        ("rtx3090ti", 24564, "8.6"),
        ("3060", 12288, "8.6"),
        ("RTX 3060 8GB", 8192, "8.6"),
        ("4060 Ti 16G", 16380, "8.9"),
        ("RTX_4070S_Ti", 16376, "8.9"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, "8.9"),
        ("NVIDIA GeForce RTX 5070 Ti", 16303, "12.0"),
        ("NVIDIA GeForce RTX 2060", 6144, "7.5"),
        ("GTX1080Ti", 11264, "6.1"),
        ("NVIDIA TITAN RTX", 24576, "7.5"),
        ("NVIDIA A40", 46068, "8.6"),
        ("NVIDIA A30", 24576, "8.0"),
        ("Tesla P100-PCIE-16GB", 16384, "6.0"),
        ("Tesla V100-SXM2-16GB", 16160, "7.0"),
        ("Tesla V100-SXM2-32GB", 32768, "7.0"),
        ("Q RTX 8000", 46080, "7.5"),
        ("RTX 6000Ada", 46068, "8.9"),
        ("NVIDIA RTX 4000 SFF Ada Generation", 19195, "8.9"),
        ("NVIDIA RTX PRO 4000 Blackwell", 24467, "12.0"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 97887, "12.0"),
        ("nvidia-h100-mega-80gb", 81559, "9.0"),
        ("NVIDIA H800", 81559, "9.0"),
        ("NVIDIA GH200 480GB", 97871, "9.0"),
        ("NVIDIA B300 SXM6 AC", 275040, "10.3"),
        ("DGX Spark", 122502, "12.1"),
        ("AMD Instinct MI300X OAM", 196592, None),
        ("AMD Instinct MI250X/MI250", 65520, None),
        ("7900xtx", 24560, None),
        ("Radeon RX 7900 XT", 20464, None),
        ("AMD Radeon RX 9070 XT (RADV GFX1201)", 16304, None),
        ("AMD Radeon AI PRO R9700", 30704, None),
    ],
)
def test_a_card_is_known_at_a_little_under_what_it_reports(name, reported_mib, compute):
    slug, mib = find_gpu(name)
    assert 0.99 * reported_mib < mib <= reported_mib
    assert (capability(slug), is_amd(slug)) == (compute, compute is None)


def test_each_card_is_found_by_its_own_words():
    assert [slug for slug in CARDS if find_gpu(slug.upper().replace("-", " "))[0] != slug] == []


def test_each_nvidia_card_that_ec2_sells_has_about_the_memory_that_it_lists():
    gpus = [
        gpu for kind in INSTANCE_TYPES.values() for gpu in kind.get("GpuInfo", {}).get("Gpus", [])
    ]
    whole = [gpu for gpu in gpus if gpu["Manufacturer"] == "NVIDIA" and gpu["Count"]]
    listed = {(gpu["Name"], gpu["MemoryInfo"]["SizeInMiB"]) for gpu in whole}
    known = [
        (mib, found[1]) for name, mib in listed if (found := find_gpu(f"{name} {mib >> 10}gb"))
    ]
    assert len(known) > 10
    assert all(0.93 * theirs < ours < 1.01 * theirs for theirs, ours in known)


@pytest.mark.parametrize(
    ("name", "slug"),
    [
        ("rtx 6000", "rtx-6000-ada"),
        ("4500", "rtx-pro-4500"),
        ("v100", "v100"),
        ("4090", "rtx-4090"),
        ("h100", "h100-pcie-80gb"),
        ("NVIDIA H100 80GB HBM3", "h100-pcie-80gb"),
        ("blackwell", "rtx-pro-6000-blackwell"),
    ],
)
def test_a_name_that_lock_files_hold_keeps_its_card(name, slug):
    assert find_gpu(name)[0] == slug


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("Arc Pro B60 24 GB", ("arc-pro-b60-24gb", 23027)),
        ("NVIDIA X1, 24564 MiB", ("x1-24564mib", 24564)),
        ("A100-SXM4-80GB MIG 3g.40gb", ("a100-sxm-80gb-mig-3gb-40gb", 38379)),
    ],
)
def test_an_unknown_card_is_usable_with_its_size(name, found):
    assert find_gpu(name) == found


@pytest.mark.parametrize("name", ["rtx 9999", "ti", "amd", "x1 0gb", "2 x 3090 24gb", "3090 96gb"])
def test_a_name_of_no_one_card_is_unknown(name):
    assert find_gpu(name) is None


@pytest.mark.parametrize(
    ("slug", "name", "named"),
    [
        ("nvidia-a40", "A40 48GB", True),
        ("rtx4000ada", "NVIDIA RTX 4000 Ada Generation", True),
        ("b200", "B200 SXM6", True),
        ("rtx-3090", "3090 Ti", False),
        ("a100-pcie-80gb", "A100 SXM4", False),
        ("rtx-a4000", "A40", False),
    ],
)
def test_a_clouds_card_is_matched_by_another_spelling(slug, name, named):
    assert is_named(slug, name) == named


@pytest.mark.parametrize(
    ("slug", "gb", "mib"), [("v100", 32, 32571), ("rtx-3060", 8, 8142), ("x1", 24, 23027)]
)
def test_the_size_that_a_cloud_names_picks_the_edition(slug, gb, mib):
    assert memory_mib(slug, gb) == mib


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("h1000", "h100"), ("24", "24gb"), ("2xh100", "gpu h100 with gpus 2"), ("a600", "a6000")],
)
def test_a_slip_gets_the_name_that_was_meant(typed, meant):
    assert suggest_gpu(typed, list(CARDS)) == f"Did you mean {meant}?"
