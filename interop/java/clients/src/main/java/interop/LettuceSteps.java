package interop;

import static interop.Transcript.step;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Lettuce, through Spring Data Redis. */
final class LettuceSteps {
  private LettuceSteps() {}

  static void run(int port, String token) throws IOException {
    step("no token", () -> readOnce(port, null));
    step("wrong token", () -> readOnce(port, "wrong"));
    LettuceConnectionFactory factory = connect(port, token);
    StringRedisTemplate redis = new StringRedisTemplate(factory);
    List<String> keys = List.of("product:2", "product:404", "product:1");
    step("get", () -> redis.opsForValue().get("product:1"));
    step("missing", () -> redis.opsForValue().get("product:404"));
    step("mget", () -> redis.opsForValue().multiGet(keys));
    step("hget", () -> redis.opsForHash().get("product:2", "name"));
    step("hmget", () -> redis.opsForHash().multiGet("product:1", List.of("price", "note")));
    step("hgetall", () -> redis.opsForHash().entries("product:1"));
    step("del", () -> redis.delete(List.of("product:1", "product:2")));
    step("pipeline", () -> redis.executePipelined(LettuceSteps::pipeline));
    step("unknown cache", () -> redis.opsForValue().get("nothing:1"));
    step("unknown command", () -> redis.opsForList().leftPush("product:1", "x"));
    Transcript.awaitUpdate();
    step("sync", () -> redis.execute((RedisConnection link) -> link.execute("FB.SYNC")));
    step("updated", () -> redis.opsForHash().get("product:1", "price"));
    factory.destroy();
  }

  private static LettuceConnectionFactory connect(int port, String token) {
    RedisStandaloneConfiguration server = new RedisStandaloneConfiguration("127.0.0.1", port);
    server.setPassword(token);
    LettuceConnectionFactory factory = new LettuceConnectionFactory(server);
    factory.start();
    return factory;
  }

  private static String readOnce(int port, String token) {
    LettuceConnectionFactory factory = connect(port, token);
    try {
      return new StringRedisTemplate(factory).opsForValue().get("product:1");
    } finally {
      factory.destroy();
    }
  }

  private static Object pipeline(RedisConnection link) {
    link.stringCommands().get("product:1".getBytes(UTF_8));
    link.stringCommands().get("product:404".getBytes(UTF_8));
    link.hashCommands().hGet("product:2".getBytes(UTF_8), "name".getBytes(UTF_8));
    return null;
  }
}
