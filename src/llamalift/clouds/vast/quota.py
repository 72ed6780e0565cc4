"""Searching within Vast's quota: ten searches a minute, and 20,000 offers a day.

This computer's processes share one file of recent searches. So the several listings of one `up`
are one search, and a long `--wait` slows down before the quota runs out.
"""

import json
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from llamalift.clouds import rest
from llamalift.clouds.answers import Row, as_rows, reading
from llamalift.clouds.vast.api import NAME, SearchQuotaSpent, VastApi, quota_reset
from llamalift.debug import suppress
from llamalift.files import fingerprint, locked, read_json, write_whole
from llamalift.folders import cache_folder

FRESH_SECONDS = 30
"""How long an answer is used again, unless a machine is rented or given back meanwhile."""
_SEARCHES_A_MINUTE = 10
_MINUTE = 61
_ROWS_A_DAY = 20_000
_FORMAT = 1


@dataclass
class _Searches:
    """What the file holds."""

    format: int = _FORMAT
    sent_at: list[float] = field(default_factory=list)
    rows_left: int = _ROWS_A_DAY
    resets_at: float = 0
    is_refused: bool = False
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By a digest of the query: its `rows`, and until when they are `fresh` and `rationed`."""


def search_rows(api: VastApi, query: Row) -> list[Row]:
    """Return the offers that match a query, from a recent answer if there is one."""
    name = fingerprint(query)
    path = _path(api)
    with ExitStack() as held:
        with suppress(OSError):
            held.enter_context(locked(path.with_suffix(".lock")))
        searches = _load(path)
        if name in searches.answers:
            return list(searches.answers[name]["rows"])
        if searches.is_refused:
            raise SearchQuotaSpent(searches.resets_at)
        try:
            rows = rest.send_with_retries(lambda: _send(api, query, searches), repeatable=True)
            searches.answers[name] = {
                "rows": rows,
                "fresh": time.time() + FRESH_SECONDS,
                "rationed": time.time() + _rationed_seconds(searches, len(rows)),
            }
            return rows
        except SearchQuotaSpent as error:
            searches.is_refused = True
            searches.resets_at = error.resets_at
            raise
        finally:
            _save(path, searches)


def mark_stale(api: VastApi) -> None:
    """Have the next search ask anew if the quota allows, since the stock is known to differ."""
    path = _path(api)
    with suppress(OSError), locked(path.with_suffix(".lock")):
        searches = _load(path)
        for answer in searches.answers.values():
            answer["fresh"] = 0
        _save(path, searches)


def _send(api: VastApi, query: Row, searches: _Searches) -> list[Row]:
    if len(searches.sent_at) >= _SEARCHES_A_MINUTE:
        # No longer than a minute, should the clock have been set back.
        time.sleep(min(max(0, searches.sent_at[0] + _MINUTE - time.time()), _MINUTE))
    searches.sent_at = [*searches.sent_at, time.time()][-_SEARCHES_A_MINUTE:]
    answer = api.ask_market("POST", "/v0/bundles/", query)
    with reading(NAME, "list of offers"):
        rows = as_rows(answer.body["offers"])
    # Vast's own count includes what other computers have used of the account's quota.
    said = answer.headers.get("X-RateLimit-Remaining", "")
    searches.rows_left = int(said) if said.isdecimal() else searches.rows_left - len(rows)
    searches.resets_at = quota_reset(answer.headers)
    return rows


def _rationed_seconds(searches: _Searches, rows: int) -> float:
    """Return how long an answer must serve. Half the quota is free; the rest lasts the day."""
    if searches.rows_left > _ROWS_A_DAY / 2:
        return 0
    # At half the rate that would use it up, which leaves some for other searches.
    share = min(1, 2 * rows / max(1, searches.rows_left))
    return share * (searches.resets_at - time.time())


def _path(api: VastApi) -> Path:
    return cache_folder() / "searches" / f"{api.caller()}.json"


def _load(path: Path) -> _Searches:
    """Return what the file holds that is still of use. A damaged one holds nothing."""
    now = time.time()
    with suppress(AttributeError, KeyError, TypeError):
        searches = _Searches(**read_json(path))
        if searches.format != _FORMAT or now >= searches.resets_at:
            return _Searches(sent_at=[moment for moment in searches.sent_at if moment <= now])
        searches.answers = {
            name: answer
            for name, answer in searches.answers.items()
            if now < max(answer["fresh"], answer["rationed"])
        }
        return searches
    return _Searches()


def _save(path: Path, searches: _Searches) -> None:
    with suppress(OSError):
        write_whole(path, json.dumps(asdict(searches)))
