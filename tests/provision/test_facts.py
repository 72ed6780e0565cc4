import pytest

from llamalift.provision.facts import parse_driver
from llamalift.values.facts import Gpu
from llamalift.values.progress import Progress, ProgressMeter

HEADER = "name, driver_version, memory.total [MiB], compute_cap\n"


@pytest.mark.parametrize(
    "banner", ["Driver Version: 570.86   CUDA Version: 12.8 |", "CUDA UMD Version: 12.8     |"]
)
def test_the_driver_and_its_gpus_are_read(banner):
    driver = parse_driver(0, HEADER + "NVIDIA L40S, 570.86.15, 46068 MiB, 8.9\n" * 2, banner)
    assert driver.gpus == (Gpu(name="NVIDIA L40S", memory_mib=46068, capability="8.9"),) * 2
    assert (driver.version, driver.cuda, driver.error) == ("570.86.15", "12.8", None)


def test_a_bracketed_value_is_unknown_and_not_zero():
    query = HEADER + "NVIDIA A100, 535.54.03, [Insufficient Permissions], [N/A]\n"
    assert parse_driver(0, query, "").gpus[0] == Gpu(
        name="NVIDIA A100", memory_mib=None, capability=None
    )


def test_a_failing_driver_keeps_its_reason():
    driver = parse_driver(18, "Failed to initialize NVML: Driver/library version mismatch\n", "")
    assert "version mismatch" in driver.error
    assert driver.gpus == ()


def test_the_time_left_of_a_resumed_download_counts_only_new_bytes():
    now = [0.0]
    meter = ProgressMeter(lambda: now[0])
    assert meter.describe(Progress("m", 4 * 10**9, 10**10)) == "m 4.00 GB of 10.00 GB"
    now[0] = 20
    words = meter.describe(Progress("m", 5 * 10**9, 10**10))
    assert words == "m 5.00 GB of 10.00 GB, 50.0 MB/s, 1 min 40 s left"
