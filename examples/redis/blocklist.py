#!/usr/bin/env python3
"""Distributes stopsell's blocklist through Redis. Requires the packages `stopsell` and `redis`.

The scheduled job stores each new list, which atomically replaces an older one:

    stopsell blocklist scenarios/live.yaml --state live.state | python blocklist.py redis://localhost:6379

The service passes each call's cells to `decide`, and logs every call with `decision` and `now`:

    blocklist = Blocklist(redis.Redis.from_url("redis://localhost:6379"))
    now = time.time()
    decision = blocklist.decide({"provider": "acme", "hotel": "h17"}, session="c0ffee", now=now)
    if decision != "blocked":
        ...  # Make the call.

Redis only stores the list: `stopsell.BlocklistClient` makes every decision, from a copy in the service's memory. If
Redis is down, that copy stays in use. A block expires at its `until`, and the whole list after `--max-age`.
"""

from __future__ import annotations

import argparse
import json
import logging
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

import redis

import stopsell

KEY = "stopsell:blocklist"

# A stored list that is dated over a minute ahead came from a wrong clock, so any list replaces it.
STORE_SCRIPT = """
local stored_time = tonumber(redis.call('HGET', KEYS[1], 'time'))
if stored_time and stored_time > tonumber(ARGV[1]) and stored_time <= redis.call('TIME')[1] + 60 then
    return 0
end
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'time', ARGV[1], 'json', ARGV[2], 'digest', redis.sha1hex(ARGV[2]))
return redis.call('EXPIRE', KEYS[1], ARGV[3])
"""
# Returns the milliseconds until the list expires, its digest, and its JSON unless the caller has that digest.
FETCH_SCRIPT = """
local digest = redis.call('HGET', KEYS[1], 'digest')
return {redis.call('PTTL', KEYS[1]), digest, digest ~= ARGV[1] and redis.call('HGET', KEYS[1], 'json')}
"""


def load(client: redis.Redis, blocklist: Mapping[str, Any], max_age: int = 3600) -> bool:
    """Stores the output of `stopsell blocklist` for `max_age` seconds. Returns False if a newer list is stored."""
    validator = stopsell.BlocklistClient()
    validator.load(blocklist)
    assert validator.list_time is not None
    arguments: list[float | str] = [validator.list_time.timestamp(), json.dumps(blocklist), max_age]
    return bool(client.register_script(STORE_SCRIPT)([KEY], arguments))


class Blocklist:
    """The service's copy of the stored list.

    Args:
        timeout: The longest that a decision waits for Redis, in seconds. A slower fetch finishes in the background.
        poll_interval: The minimum number of seconds between fetches. Raise it to save a round trip on most calls.
    """

    def __init__(self, client: redis.Redis, timeout: float = 0.05, poll_interval: float = 0.0) -> None:
        self.timeout, self.poll_interval = timeout, poll_interval
        self._fetch_list = client.register_script(FETCH_SCRIPT)
        self._client = stopsell.BlocklistClient()
        self._digest = ""
        self._expiry_time = self._next_poll_time = time.monotonic()
        self._is_failing = False
        self._poll_lock = threading.Lock()

    def blocks(self, transaction: Mapping[str, object], session: str | None = None, now: float | None = None) -> bool:
        """Returns whether to block `transaction`."""
        return self.decide(transaction, session, now) == "blocked"

    def decide(self, transaction: Mapping[str, object], session: str | None = None, now: float | None = None) -> str:
        """Returns the value to log in the decision column. `now` is a Unix timestamp in seconds."""
        if time.monotonic() >= self._next_poll_time and self._poll_lock.acquire(blocking=False):
            thread = threading.Thread(target=self._poll_redis, daemon=True)
            thread.start()
            thread.join(self.timeout)
        if time.monotonic() >= self._expiry_time:
            return "allowed"
        return self._client.decide(transaction if session is None else {**transaction, "session": session}, now)

    def _poll_redis(self) -> None:
        try:
            ttl_milliseconds, digest, blocklist_json = self._fetch_list([KEY], [self._digest])
            if blocklist_json:
                # Redis has put the lists in order, so a new client takes whichever it holds.
                client = stopsell.BlocklistClient()
                client.load(blocklist_json)
                self._client, self._digest = client, digest
            self._expiry_time = time.monotonic() + (ttl_milliseconds / 1000 if digest else 0)
            self._is_failing = False
        except (redis.RedisError, stopsell.Error) as error:
            if not self._is_failing:
                logging.getLogger(__name__).warning("cannot fetch the blocklist; keeping the previous one: %s", error)
            self._is_failing = True
        finally:
            self._next_poll_time = time.monotonic() + self.poll_interval
            self._poll_lock.release()


def main() -> None:
    parser = argparse.ArgumentParser(description="Stores the output of `stopsell blocklist`, from standard input.")
    parser.add_argument("url", help="such as redis://localhost:6379")
    parser.add_argument("--max-age", type=int, default=3600, metavar="SECONDS", help="when the list expires")
    args = parser.parse_args()
    try:
        is_stored = load(redis.Redis.from_url(args.url), json.load(sys.stdin), args.max_age)
    except (ValueError, redis.RedisError, stopsell.Error) as error:
        sys.exit(f"error: cannot store standard input; keeping the previous blocklist: {error}")
    if not is_stored:
        sys.exit("error: Redis has a newer blocklist; keeping it")


if __name__ == "__main__":
    main()
