package peers;

import io.lettuce.core.RedisClient;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** The servers' ports, how many clients to open, and how many entries each keeps in memory. */
public record Setup(int redis, int mysql, String database, int nodes, int entries) {
  static final String HOST = "127.0.0.1";

  RedissonClient redisson() {
    var config = new Config();
    config.useSingleServer().setAddress(redisUrl());
    return Redisson.create(config);
  }

  RedisClient lettuce() {
    return RedisClient.create(redisUrl());
  }

  private String redisUrl() {
    return "redis://" + HOST + ":" + redis;
  }
}
