import { Redis } from "ioredis";
import { awaitUpdate, port, step, token } from "./transcript.js";

// The client reports a refused handshake as an event, and keeps trying.
function readOnce(password?: string): Promise<unknown> {
  const client = new Redis(port, "127.0.0.1", { password });
  return new Promise((resolve, reject) => {
    client.on("error", reject);
    client.get("product:1").then(resolve, reject);
  }).finally(() => client.disconnect());
}

async function pipeline(client: Redis): Promise<unknown> {
  const replies = await client
    .pipeline()
    .get("product:1")
    .get("product:404")
    .hget("product:2", "name")
    .exec();
  return replies?.map(([error, reply]) => error?.message ?? reply);
}

await step("no token", () => readOnce());
await step("wrong token", () => readOnce("wrong"));
const redis = new Redis(port, "127.0.0.1", { password: token });
await step("get", () => redis.get("product:1"));
await step("missing", () => redis.get("product:404"));
await step("mget", () => redis.mget("product:2", "product:404", "product:1"));
await step("hget", () => redis.hget("product:2", "name"));
await step("hmget", () => redis.hmget("product:1", "price", "note"));
await step("hgetall", () => redis.hgetall("product:1"));
await step("del", () => redis.del("product:1", "product:2"));
await step("pipeline", () => pipeline(redis));
await step("unknown cache", () => redis.get("nothing:1"));
await step("unknown command", () => redis.lpush("product:1", "x"));
await awaitUpdate();
await step("sync", () => redis.call("FB.SYNC"));
await step("updated", () => redis.hget("product:1", "price"));
await redis.quit();
