package peers;

import io.lettuce.core.api.async.RedisAsyncCommands;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Deletes the keys of so many rows. A thousand keys share a DEL that nothing waits for. */
final class Deletes {
  private final RedisAsyncCommands<String, String> redis;
  private final List<String> keys = new ArrayList<>();
  private final CompletableFuture<Long> last = new CompletableFuture<>();
  private long rowsLeft;

  Deletes(RedisAsyncCommands<String, String> redis, long rows) {
    this.redis = redis;
    rowsLeft = rows;
  }

  void add(Object id) {
    keys.add("product:" + id);
    if (--rowsLeft == 0 || keys.size() == 1000) {
      var deleted = redis.del(keys.toArray(String[]::new));
      keys.clear();
      if (rowsLeft == 0) {
        deleted.thenAccept(last::complete);
      }
    }
  }

  void fail(Throwable cause) {
    last.completeExceptionally(cause);
  }

  void await() throws Exception {
    last.get(5, TimeUnit.MINUTES);
  }
}
