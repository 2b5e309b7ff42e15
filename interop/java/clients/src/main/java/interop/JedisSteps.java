package interop;

import static interop.Transcript.step;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import redis.clients.jedis.CommandArguments;
import redis.clients.jedis.Pipeline;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.Response;
import redis.clients.jedis.commands.ProtocolCommand;

/** Jedis, through its pooled client. */
final class JedisSteps {
  private static final ProtocolCommand SYNC = () -> "FB.SYNC".getBytes(StandardCharsets.UTF_8);

  private JedisSteps() {}

  static void run(int port, String token) throws IOException {
    step("no token", () -> readOnce(port, null));
    step("wrong token", () -> readOnce(port, "wrong"));
    try (RedisClient redis = connect(port, token)) {
      step("get", () -> redis.get("product:1"));
      step("missing", () -> redis.get("product:404"));
      step("mget", () -> redis.mget("product:2", "product:404", "product:1"));
      step("hget", () -> redis.hget("product:2", "name"));
      step("hmget", () -> redis.hmget("product:1", "price", "note"));
      step("hgetall", () -> redis.hgetAll("product:1"));
      step("del", () -> redis.del("product:1", "product:2"));
      step("pipeline", () -> pipeline(redis));
      step("unknown cache", () -> redis.get("nothing:1"));
      step("unknown command", () -> redis.lpush("product:1", "x"));
      Transcript.awaitUpdate();
      step("sync", () -> redis.executeCommand(new CommandArguments(SYNC)));
      step("updated", () -> redis.hget("product:1", "price"));
    }
  }

  private static RedisClient connect(int port, String token) {
    return RedisClient.create("127.0.0.1", port, null, token);
  }

  private static String readOnce(int port, String token) {
    try (RedisClient redis = connect(port, token)) {
      return redis.get("product:1");
    }
  }

  private static List<String> pipeline(RedisClient redis) {
    try (Pipeline pipeline = redis.pipelined()) {
      List<Response<String>> replies =
          List.of(
              pipeline.get("product:1"),
              pipeline.get("product:404"),
              pipeline.hget("product:2", "name"));
      pipeline.sync();
      return replies.stream().map(Response::get).toList();
    }
  }
}
