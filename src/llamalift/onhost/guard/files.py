"""Where the guard keeps its things. They are root's, and apart from the stack's folder."""

from pathlib import Path

HOME = Path("/var/lib/llamalift-guard")
SETTINGS = HOME / "settings.json"
# In memory, so that a full disk stops nothing.
RUN = Path("/run/llamalift-guard")
STATE, WARNING = RUN / "state.json", RUN / "warning"
UNIT = Path("/etc/systemd/system/llamalift-guard.service")
LOGIN_SCRIPT = Path("/etc/profile.d/llamalift-guard.sh")
BACKSTOP_TIMER = "llamalift-backstop.timer"

BACKSTOP = f"""\
#!/bin/sh
[ -e {SETTINGS} ] && exit
cd {UNIT.parent}
printf '%s\\n' '[Unit]' 'ConditionPathExists=!{SETTINGS}' '[Service]' \\
    'ExecStart=systemctl poweroff' >llamalift-backstop.service
printf '%s\\n' '[Timer]' 'OnActiveSec={{seconds}}' 'AccuracySec=1' '[Install]' \\
    'WantedBy=timers.target' >{BACKSTOP_TIMER}
systemctl enable --now {BACKSTOP_TIMER}
"""
