"""Redis's index of the store: which blobs it holds, who needs them, and what they were made from.

An owner pins a digest before it asks whether the store has it, and gc deletes only what nobody
pins. Both steps are atomic, and a pin waits for a deletion in progress, so they cannot race.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from redis import Redis

from clfq import keys

_BATCH = 2000  # a script blocks Redis, so each call stays short

_PIN = """
local pins, counts, stored, owners = unpack(KEYS)
local missing = {}
for i = 3, #ARGV do
  if redis.call('EXISTS', ARGV[2] .. ARGV[i]) == 1 then return false end
end
redis.call('ZADD', owners, redis.call('TIME')[1], ARGV[1])
for i = 3, #ARGV do
  if redis.call('SADD', pins, ARGV[i]) == 1 then redis.call('HINCRBY', counts, ARGV[i], 1) end
  if redis.call('HEXISTS', stored, ARGV[i]) == 0 then table.insert(missing, ARGV[i]) end
end
return missing
"""
_UNPIN = """
local pins, counts = unpack(KEYS)
for _, digest in ipairs(ARGV) do
  if redis.call('SREM', pins, digest) == 1 then redis.call('HINCRBY', counts, digest, -1) end
end
"""
_CONDEMN = """
local counts, stored, deleting = unpack(KEYS)
if redis.call('HGET', counts, ARGV[1]) ~= '0' then return false end
if not redis.call('SET', deleting, 1, 'NX', 'EX', 120) then return false end
redis.call('HDEL', stored, ARGV[1])
return true
"""
_DELETED = """
local counts, deleting = unpack(KEYS)
if redis.call('HGET', counts, ARGV[1]) == '0' then redis.call('HDEL', counts, ARGV[1]) end
redis.call('DEL', deleting)
"""


def _batches(items: Sequence[str]) -> Iterator[Sequence[str]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


class Catalog:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def pin(self, owner: str, digests: Sequence[str]) -> set[str]:
        """Returns those of the digests that the store lacks."""
        script = self._redis.register_script(_PIN)
        names = [keys.PINS.format(owner), keys.PIN_COUNTS, keys.STORED, keys.OWNERS]
        missing = set()
        for batch in _batches(digests):
            while (lacks := script(names, [owner, keys.DELETING.format(""), *batch])) is None:
                time.sleep(0.05)
            missing.update(lacks)
        return missing

    def unpin(self, owner: str, digests: Sequence[str]) -> None:
        script = self._redis.register_script(_UNPIN)
        for batch in _batches(digests):
            script([keys.PINS.format(owner), keys.PIN_COUNTS], batch)

    def stored(self, digest: str, size: int) -> None:
        self._redis.hset(keys.STORED, digest, str(size))

    def lost(self, digest: str) -> None:
        """The store's copy is gone or damaged: the next job that has the bytes sends them again."""
        self._redis.hdel(keys.STORED, digest)

    def remember(self, recipe: str, digest: str) -> None:
        self._redis.hset(keys.DERIVED, recipe, digest)

    def recall(self, recipes: Sequence[str]) -> list[str | None]:
        found = (self._redis.hmget(keys.DERIVED, batch) for batch in _batches(recipes))
        return [cast(str | None, digest) for batch in found for digest in batch]

    # For gc

    def owners(self) -> dict[str, float]:
        """Each owner, and the seconds since it last pinned."""
        now = self._redis.time()[0]
        return {owner: now - last for owner, last in self._redis.zscan_iter(keys.OWNERS)}

    def pins(self, owner: str) -> list[str]:
        return list(self._redis.sscan_iter(keys.PINS.format(owner), count=_BATCH))

    def release(self, owner: str) -> None:
        self.unpin(owner, self.pins(owner))
        self._redis.zrem(keys.OWNERS, owner)

    def garbage(self, without: Iterable[str] = ()) -> dict[str, int]:
        """The size of each blob that nobody pins, or would pin `without` these owners."""
        dropped = Counter(digest for owner in without for digest in self.pins(owner))
        sizes = dict(self._redis.hscan_iter(keys.STORED, count=_BATCH))
        counts = self._redis.hscan_iter(keys.PIN_COUNTS, count=_BATCH)
        return {d: int(sizes.get(d, 0)) for d, count in counts if int(count) <= dropped[d]}

    def condemn(self, digest: str) -> bool:
        """Win the right to delete a blob, if nobody pins it."""
        names = [keys.PIN_COUNTS, keys.STORED, keys.DELETING.format(digest)]
        return bool(self._redis.register_script(_CONDEMN)(names, [digest]))

    def deleted(self, digest: str) -> None:
        names = [keys.PIN_COUNTS, keys.DELETING.format(digest)]
        self._redis.register_script(_DELETED)(names, [digest])

    def forget_derived(self, digests: set[str]) -> None:
        entries = self._redis.hscan_iter(keys.DERIVED, count=_BATCH)
        for batch in _batches([recipe for recipe, digest in entries if digest in digests]):
            self._redis.hdel(keys.DERIVED, *batch)
