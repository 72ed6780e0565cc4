"""The results file: one line of JSON for each run, and beside it a folder of their logs."""

import json
import re
import traceback
from datetime import datetime, timezone

from benchmarks.rebuild.log import Failed, Log

FORMAT = 1


class Results:
    def __init__(self, path, scale, ccache):
        """Runs at another scale, or with another use of ccache, are never mixed with these."""
        self.path, self._common = path, {"format": FORMAT, "scale": scale, "ccache": ccache}

    def log(self, *names):
        name = re.sub(r"[^\w.]+", "-", " ".join(filter(None, names)))
        stamp = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        return Log(self.path.with_suffix(".logs") / f"{stamp}-{name}.log")

    def record(self, case, link, contender, measure):
        """`measure` takes a log and returns figures. A failure is a result too."""
        log = self.log(case, link, contender)
        try:
            figures = measure(log)
        except (Failed, AssertionError) as error:
            log.say(traceback.format_exc())
            figures = {"error": str(error)[:200]}
        row = {"case": case, "link": link, "contender": contender, **figures, "log": str(log.path)}
        with self.path.open("a") as file:
            file.write(json.dumps({**self._common, **row}) + "\n")
        outcome = f"failed, see {log.path}" if "error" in row else f"{row['seconds']:.2f} s"
        print(" ".join(filter(None, (case, link, contender))), outcome, sep=": ", flush=True)

    def latest(self, runs):
        """The last so many runs of each (case, link, contender)."""
        found = {}
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            row = json.loads(line)
            if row.get("format") != FORMAT:
                raise SystemExit(f"{self.path} has another format. Name a new file with --results.")
            if self._common.items() <= row.items():
                found.setdefault((row["case"], row["link"], row["contender"]), []).append(row)
        return {key: rows[-runs:] for key, rows in found.items()}
