package peers;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/** Runs the jobs of one peer, a line in and a line out. See src/peers.rs. */
public final class Main {
  private Main() {}

  /** The argument names the peer. A failure ends the process, and so does the end of the input. */
  public static void main(String[] arguments) {
    try {
      var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      Peer peer = null;
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        JSONObject job = JSON.parseObject(line);
        Figures figures = new Figures(0, 0);
        if (job.getString("job").equals("open")) {
          if (peer != null) {
            peer.close();
          }
          peer = open(arguments[0], job.to(Setup.class));
        } else {
          figures = peer.run(job);
        }
        System.out.println(JSON.toJSONString(figures));
      }
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private static Peer open(String name, Setup setup) {
    return switch (name) {
      case "jetcache" -> new Caches(setup, JetCacheNode::new);
      case "redisson-map" -> new Caches(setup, RedissonNode::unbounded);
      case "redisson-bounded-map" -> new Caches(setup, RedissonNode::bounded);
      case "lettuce" -> new LettuceReads(setup);
      case "redisson-lock" -> new RedissonLocks(setup, client -> client.getLock("lock"));
      case "redisson-fair-lock" -> new RedissonLocks(setup, client -> client.getFairLock("fair"));
      case "redisson-write-behind" -> new RedissonWrites(setup);
      case "binlog-connector" -> new BinlogFollower(setup, BinlogFollower::connector);
      case "debezium" -> new BinlogFollower(setup, Debezium::follow);
      default -> throw new IllegalArgumentException("no such peer: " + name);
    };
  }
}
