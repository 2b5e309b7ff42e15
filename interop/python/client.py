"""Prints what redis-py gets from the server. See interop/README.md."""

import sys
from collections.abc import Callable

from redis import Redis, RedisError


def spell(reply: object) -> str:
    if isinstance(reply, dict):
        return " | ".join(f"{spell(field)}={spell(value)}" for field, value in sorted(reply.items()))
    if isinstance(reply, list):
        return " | ".join(map(spell, reply))
    if isinstance(reply, bytes):
        return reply.decode()
    return "nil" if reply is None else str(reply)


def step(name: str, call: Callable[[], object]) -> None:
    try:
        print(f"{name}: {spell(call())}")
    except RedisError as error:
        print(f"{name}: error {error}")


def pipeline(redis: Redis) -> object:
    # A pipeline is a MULTI by default, and the server has no transactions.
    pipe = redis.pipeline(transaction=False)
    pipe.get("product:1")
    pipe.get("product:404")
    pipe.hget("product:2", "name")
    return pipe.execute()


def main(port: int, token: str) -> None:
    step("no token", lambda: Redis("127.0.0.1", port).get("product:1"))
    step("wrong token", lambda: Redis("127.0.0.1", port, password="wrong").get("product:1"))
    redis = Redis("127.0.0.1", port, password=token)
    step("get", lambda: redis.get("product:1"))
    step("missing", lambda: redis.get("product:404"))
    step("mget", lambda: redis.mget("product:2", "product:404", "product:1"))
    step("hget", lambda: redis.hget("product:2", "name"))
    step("hmget", lambda: redis.hmget("product:1", ["price", "note"]))
    step("hgetall", lambda: redis.hgetall("product:1"))
    step("del", lambda: redis.delete("product:1", "product:2"))
    step("pipeline", lambda: pipeline(redis))
    step("unknown cache", lambda: redis.get("nothing:1"))
    step("unknown command", lambda: redis.lpush("product:1", "x"))
    input("waiting: for the update\n")
    step("sync", lambda: redis.execute_command("FB.SYNC"))
    step("updated", lambda: redis.hget("product:1", "price"))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
