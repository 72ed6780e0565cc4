"""Automatic upgrades, which on a new machine can be in the middle of replacing the driver."""

import pytest

from tests.standins.machine import nvidia_smi
from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive

# It goes on for as long as the timers do, and a little longer.
UPGRADE = """\
#!/bin/sh
mv /usr/bin/nvidia-smi /run/nvidia-smi
printf '#!/bin/sh\\necho Failed to initialize NVML: Driver/library version mismatch; exit 18' \\
    >/usr/bin/nvidia-smi
chmod +x /usr/bin/nvidia-smi
touch /run/upgrading
while systemctl is-active -q apt-daily-upgrade.timer; do sleep 0.1; done
sleep 3
curl -so /run/driver.deb {driver} && dpkg -i /run/driver.deb
mv /run/nvidia-smi /usr/bin/nvidia-smi
"""
UNITS = "/etc/systemd/system"
AT_BOOT = {
    f"{UNITS}/apt-daily-upgrade.timer.d/now.conf": "[Timer]\nOnBootSec=0\nRandomizedDelaySec=0\n",
    f"{UNITS}/apt-daily-upgrade.service.d/driver.conf": (
        "[Service]\nExecStartPre=\nExecStart=\nExecStart=/usr/local/bin/upgrade\n"
    ),
    f"{UNITS}/ssh.service.d/later.conf": (
        "[Service]\nExecStartPre=/bin/sh -c 'until [ -e /run/upgrading ]; do sleep 0.1; done'\n"
    ),
}
TIMERS = "systemctl is-active apt-daily.timer apt-daily-upgrade.timer || true"


def test_a_rented_machines_driver_is_read_once_the_upgrade_has_ended(lab, user, cloud):
    driver = f"{lab.mirrors['nvidia']}/debian12/x86_64/nvidia-driver_610.43.02-1_all.deb"
    files = {**AT_BOOT, "/usr/local/bin/upgrade": (UPGRADE.format(driver=driver), 0o755)}
    ordinary = cloud.make_host
    cloud.make_host = lambda keys, more=None: ordinary(keys, {**(more or {}), **files})
    engine = {"path": ENGINE, "rpc": [RPC]}
    stack = {"machine": {"cloud": "quantacloud"}, "engine": engine, "models": "./tiny.gguf"}
    user.write_stack("dev", stack)

    assert "driver 570.124.06" in user.run("up", "-s", "dev", "--yes").ok().stderr
    (machine,) = cloud.billing
    assert "active" not in machine.host.sh(TIMERS).split()
    assert machine.host.sh("apt-mark showhold") == "nvidia-driver"


def test_a_host_of_ones_own_keeps_its_upgrades(user, boot):
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host))
    user.fab(host, "boot").ok()
    assert host.sh(TIMERS).split() == ["active", "active"]
