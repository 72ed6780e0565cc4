"""Old names."""  # TRANSITION

from llamalift.onhost.guard.install import render_backstop

BACKSTOP = render_backstop(987654321).replace("987654321", "{seconds}")
