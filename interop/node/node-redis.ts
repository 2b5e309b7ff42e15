import { createClient } from "redis";
import { awaitUpdate, port, step, token } from "./transcript.js";

const socket = { host: "127.0.0.1", port };

// The client reports a refused handshake as an event, and keeps trying.
function readOnce(password?: string): Promise<unknown> {
  const client = createClient({ socket, password });
  return new Promise((resolve, reject) => {
    client.on("error", reject);
    client
      .connect()
      .then(() => client.get("product:1"))
      .then(resolve, reject);
  }).finally(() => client.destroy());
}

await step("no token", () => readOnce());
await step("wrong token", () => readOnce("wrong"));
const redis = await createClient({ socket, password: token }).connect();
await step("get", () => redis.get("product:1"));
await step("missing", () => redis.get("product:404"));
await step("mget", () => redis.mGet(["product:2", "product:404", "product:1"]));
await step("hget", () => redis.hGet("product:2", "name"));
await step("hmget", () => redis.hmGet("product:1", ["price", "note"]));
await step("hgetall", () => redis.hGetAll("product:1"));
await step("del", () => redis.del(["product:1", "product:2"]));
await step("pipeline", () =>
  Promise.all([redis.get("product:1"), redis.get("product:404"), redis.hGet("product:2", "name")]),
);
await step("unknown cache", () => redis.get("nothing:1"));
await step("unknown command", () => redis.lPush("product:1", "x"));
await awaitUpdate();
await step("sync", () => redis.sendCommand(["FB.SYNC"]));
await step("updated", () => redis.hGet("product:1", "price"));
await redis.close();
